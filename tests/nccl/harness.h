/* What the test program needs besides NCCL: ranks as threads, and buffers on the host or on GPUs.
 * It uses only NVIDIA's headers, and finds the CUDA driver at run time. */
#ifndef RINGLET_TESTS_NCCL_HARNESS_H
#define RINGLET_TESTS_NCCL_HARNESS_H

#include <nccl.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPECT(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
#define OK(call) EXPECT((call) == ncclSuccess)

enum { most_ranks = 4, buffer_bytes = 1 << 20 };

typedef struct {
  int index;
  int device;
  ncclComm_t comm;
  cudaStream_t stream;
  void* context;
  void* input; /* both of buffer_bytes */
  void* output;
} Rank;

extern bool on_gpus;
extern Rank ranks[most_ranks];

_Noreturn void give_up(const char* file, int line, const char* what);

void open_ranks(void);
/* Makes its GPU current. */
void enter(const Rank* rank);
/* Both wait for the rank's stream. */
void put(const Rank* rank, void* to, const void* from, size_t bytes);
void get(const Rank* rank, void* to, const void* from, size_t bytes);

/* The rest of this block is only for GPUs. */
void* allocate_pinned(const Rank* rank, size_t bytes);
/* Has the stream call it, after what it holds. */
void call_in_stream(const Rank* rank, void (*function)(void*), void* argument);
bool has_finished(const Rank* rank);
void begin_capture(const Rank* rank);
void* end_capture(const Rank* rank);
void replay(const Rank* rank, void* graph);

/* Calls `body` for the first `count` ranks, each on a thread. */
void on_threads(int count, void (*body)(Rank*));
/* For those threads. */
void meet(void);

/* Waits until it is no longer in progress, and gives its state. */
ncclResult_t settle(ncclComm_t comm);
/* Checks an all-reduce whose members are the ranks in the bit mask. */
void check_sum(Rank* rank, ncclComm_t comm, unsigned members);

void test_calls(void);
void test_communicators(void);

#endif
