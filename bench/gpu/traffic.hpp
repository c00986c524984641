// What an all-reduce's kernels read and write, counted from its schedule.
#pragma once

#include <string_view>

namespace ringlet::bench {

// Over all ranks, as a multiple of one buffer's size, for a large call out of place. Headers and
// flags are left out, and a step that may lend its memory is taken to do so. So the kernels move at
// least this much, though the GPU's cache may keep some of it from its memory.
double buffers_moved(std::string_view algorithm, int ranks, bool registered);

}  // namespace ringlet::bench
