// Turns a process that mpirun or srun started into a rank as torchrun would have started it.
#pragma once

#include <string>
#include <vector>

namespace ringlet::cli {

// Whether mpirun or srun started this process, nothing has set RANK yet, and the ranks have a place
// to meet. Warns if only that place is lacking.
bool can_adopt_rank();

// Meets the job's other ranks, sets torchrun's variables and executes the command. Returns only if
// it cannot, with the exit status.
int adopt_rank(const std::vector<std::string>& command);

}  // namespace ringlet::cli
