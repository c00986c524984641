/* nccl_test [cuda]: a program written for NCCL. It prints the file that gave it NCCL's functions.
 */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include "harness.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool on_gpus;
Rank ranks[most_ranks];

static void* driver;
static pthread_barrier_t barrier;
static void (*thread_body)(Rank*);

/* Every argument that is used here fits a register. */
#define CUDA(name, ...) EXPECT(((int (*)())dlsym(driver, #name))(__VA_ARGS__) == 0)

_Noreturn void give_up(const char* file, int line, const char* what) {
  fprintf(stderr, "%s:%d: expected %s (last error: %s)\n", file, line, what,
          ncclGetLastError(NULL));
  _exit(1);
}

void enter(const Rank* rank) {
  if (on_gpus) CUDA(cuCtxSetCurrent, rank->context);
}

void open_ranks(void) {
  int gpus = 1;
  if (on_gpus) {
    EXPECT((driver = dlopen("libcuda.so.1", RTLD_NOW)) != NULL);
    CUDA(cuInit, 0);
    CUDA(cuDeviceGetCount, &gpus);
  }
  for (int index = 0; index < most_ranks; ++index) {
    Rank* rank = &ranks[index];
    *rank = (Rank){.index = index, .device = index % gpus};
    if (on_gpus) {
      CUDA(cuDevicePrimaryCtxRetain, &rank->context, rank->device);
      enter(rank);
      CUDA(cuStreamCreate, &rank->stream, 1);
      OK(ncclMemAlloc(&rank->input, buffer_bytes));
      CUDA(cuMemAlloc_v2, &rank->output, (size_t)buffer_bytes);
    } else {
      rank->input = malloc(buffer_bytes);
      rank->output = malloc(buffer_bytes);
    }
  }
}

void put(const Rank* rank, void* to, const void* from, size_t bytes) {
  if (!on_gpus || bytes == 0) {
    memcpy(to, from, bytes);
    return;
  }
  enter(rank);
  CUDA(cuStreamSynchronize, rank->stream);
  CUDA(cuMemcpyHtoDAsync_v2, to, from, bytes, rank->stream);
  CUDA(cuStreamSynchronize, rank->stream);
}

void get(const Rank* rank, void* to, const void* from, size_t bytes) {
  if (!on_gpus || bytes == 0) {
    memcpy(to, from, bytes);
    return;
  }
  enter(rank);
  CUDA(cuStreamSynchronize, rank->stream);
  CUDA(cuMemcpyDtoHAsync_v2, to, from, bytes, rank->stream);
  CUDA(cuStreamSynchronize, rank->stream);
}

void* allocate_pinned(const Rank* rank, size_t bytes) {
  void* memory = NULL;
  enter(rank);
  CUDA(cuMemHostAlloc, &memory, bytes, 0);
  return memory;
}

void call_in_stream(const Rank* rank, void (*function)(void*), void* argument) {
  enter(rank);
  CUDA(cuLaunchHostFunc, rank->stream, function, argument);
}

bool has_finished(const Rank* rank) {
  enter(rank);
  return ((int (*)(void*))dlsym(driver, "cuStreamQuery"))(rank->stream) == 0;
}

void begin_capture(const Rank* rank) {
  enter(rank);
  CUDA(cuStreamBeginCapture_v2, rank->stream, 2); /* relaxed */
}

void* end_capture(const Rank* rank) {
  void* graph = NULL;
  void* instance = NULL;
  enter(rank);
  CUDA(cuStreamEndCapture, rank->stream, &graph);
  CUDA(cuGraphInstantiateWithFlags, &instance, graph, 0ULL);
  CUDA(cuGraphUpload, instance, rank->stream);
  CUDA(cuStreamSynchronize, rank->stream);
  return instance;
}

void replay(const Rank* rank, void* graph) {
  enter(rank);
  CUDA(cuGraphLaunch, graph, rank->stream);
}

static void* be_rank(void* rank) {
  enter(rank);
  thread_body(rank);
  return NULL;
}

void on_threads(int count, void (*body)(Rank*)) {
  pthread_t threads[most_ranks];
  thread_body = body;
  pthread_barrier_init(&barrier, NULL, count);
  for (int i = 0; i < count; ++i)
    EXPECT(pthread_create(&threads[i], NULL, be_rank, &ranks[i]) == 0);
  for (int i = 0; i < count; ++i) pthread_join(threads[i], NULL);
  pthread_barrier_destroy(&barrier);
}

void meet(void) { pthread_barrier_wait(&barrier); }

ncclResult_t settle(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  for (; state == ncclInProgress; usleep(1000)) OK(ncclCommGetAsyncError(comm, &state));
  return state;
}

void check_sum(Rank* rank, ncclComm_t comm, unsigned members) {
  int values[2] = {1 << rank->index, 7};
  put(rank, rank->input, values, sizeof values);
  OK(ncclAllReduce(rank->input, rank->output, 2, ncclInt32, ncclSum, comm, rank->stream));
  get(rank, values, rank->output, sizeof values);
  EXPECT(values[0] == (int)members && values[1] == 7 * __builtin_popcount(members));
}

int main(int count, char** words) {
  on_gpus = count > 1 && strcmp(words[1], "cuda") == 0;
  Dl_info library;
  EXPECT(dladdr(dlsym(RTLD_NEXT, "ncclAllReduce"), &library) != 0);
  open_ranks();
  test_calls();
  test_communicators();
  printf("passed on %s\n", library.dli_fname);
  return 0;
}
