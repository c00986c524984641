// The stand-in for the CUDA driver: cuda.h, and what it exports besides. See README.md.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>

extern "C" {

// Returns 1. A real driver lacks the symbol.
int stand_in_present(void);
// The kernels that this process has queued, by itself or through a graph. Capturing queues none.
unsigned long long stand_in_launches(void);
// This process's calls of cuFlushGPUDirectRDMAWrites.
unsigned long long stand_in_flushes(void);
// Counts a graph's event nodes, and those of them that lie on a path between other nodes.
CUresult stand_in_event_nodes(CUgraphExec graph, int* all, int* between_kernels);

// What one kernel's blocks executed.
struct StandInCounts {
  unsigned blocks;
  unsigned barriers;  // the most that a block passed
  // The longest chain of waits for memory in a block. Loads in a row are one trip, unless one uses
  // a pointer that another fetched. A store or a barrier ends the row. A fence or an increment is
  // a trip too.
  unsigned trips;
  unsigned fences;  // releases and increments too, in all blocks
  unsigned host_accesses;
};
// Counts the blocks that start from now on, beginning at zero, or stops that.
void stand_in_count(int on);
void stand_in_counts(const char* kernel, StandInCounts* counts);

#if CUDA_VERSION >= 13000
#undef cuStreamUpdateCaptureDependencies
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, size_t count,
                                           unsigned flags);
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies, size_t* count);
#endif
}
#pragma GCC visibility pop
