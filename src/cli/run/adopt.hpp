// Turns a process that mpirun or srun started into a rank as torchrun would have started it.
#pragma once

namespace ringlet::cli {

// Whether mpirun or srun started this process, nothing has set RANK yet, and the ranks have a place
// to meet. Warns if only that place is lacking.
bool can_adopt_rank();

// Meets the job's other ranks, and sets torchrun's variables in this process.
void adopt_rank();

}  // namespace ringlet::cli
