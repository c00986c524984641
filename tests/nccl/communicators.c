/* Every way to make and end a communicator, with a thread for each rank. */
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static ncclUniqueId ids[2];

static void start(int count, void (*body)(Rank*), int id_count) {
  for (int i = 0; i < id_count; ++i) OK(ncclGetUniqueId(&ids[i]));
  on_threads(count, body);
}

/* Ranks that share a GPU must not free memory while another's kernel waits. */
static void finish(ncclComm_t comm) {
  meet();
  OK(ncclCommDestroy(comm));
  meet();
}

static void split(Rank* rank) {
  ncclComm_t child = NULL;
  int place = -1;
  OK(ncclCommInitRankScalable(&rank->comm, 3, rank->index, 2, ids, NULL));
  OK(ncclCommSplit(rank->comm, rank->index == 1 ? NCCL_SPLIT_NOCOLOR : 5, -rank->index, &child,
                   NULL));
  EXPECT((child == NULL) == (rank->index == 1));
  if (child != NULL) {
    OK(ncclCommUserRank(child, &place));
    EXPECT(place == (rank->index == 0 ? 1 : 0));
    check_sum(rank, child, 5);
  }
  finish(child);
  finish(rank->comm);
}

static void without_blocking(Rank* rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclResult_t state = ncclSuccess;
  ncclComm_t child = NULL;
  config.blocking = 0;
  if (rank->index == 1) meet();
  EXPECT(ncclCommInitRankConfig(&rank->comm, 2, ids[0], rank->index, &config) == ncclInProgress);
  if (rank->index == 0) {
    OK(ncclCommGetAsyncError(rank->comm, &state));
    EXPECT(state == ncclInProgress);
    meet();
  }
  OK(settle(rank->comm));
  EXPECT(ncclCommSplit(rank->comm, 0, 0, &child, NULL) == ncclInProgress);
  OK(settle(rank->comm));
  OK(settle(child));
  check_sum(rank, child, 3);
  EXPECT(ncclCommFinalize(child) == ncclInProgress);
  OK(settle(child));
  finish(child);
  finish(rank->comm);
}

/* The ranks' settings differ, so the error spells the one that maxCTAs has set. */
static void with_few_blocks(Rank* rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.maxCTAs = rank->index == 0 ? 16 : 32;
  EXPECT(ncclCommInitRankConfig(&rank->comm, 2, ids[0], rank->index, &config) == ncclInvalidUsage);
  EXPECT(strstr(ncclGetLastError(NULL), "RINGLET_GPU_BLOCKS=16") != NULL);
}

/* As a program compiled for NCCL 2.14 would pass it, followed by bytes that are not its own. */
static void with_old_config(Rank* rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  memset((char*)&config + 20, 0xee, sizeof config - 20);
  config.size = 24;
  config.version = 21403;
  OK(ncclCommInitRankConfig(&rank->comm, 2, ids[0], rank->index, &config));
  check_sum(rank, rank->comm, 3);
  finish(rank->comm);
  memset(&config, 0, sizeof config);
  EXPECT(ncclCommInitRankConfig(&rank->comm, 2, ids[0], 0, &config) == ncclInvalidArgument);
}

static void disagree(Rank* rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.commName = "tensor parallel";
  OK(ncclCommInitRankConfig(&rank->comm, 2, ids[0], rank->index, &config));
  EXPECT(ncclAllReduce(rank->input, rank->output, 4 + rank->index, ncclFloat, ncclSum, rank->comm,
                       rank->stream) == ncclInvalidUsage);
  EXPECT(settle(rank->comm) == ncclInvalidUsage);
  const char* message = ncclGetLastError(rank->comm);
  EXPECT(strstr(message, "rank 1 called all_reduce(float32[5]") &&
         strstr(message, "tensor parallel"));
  meet();
  OK(ncclCommAbort(rank->comm));
}

/* Rank 2 makes no call. It aborts rank 0's communicator, as a watchdog would. */
static void abort_a_call(Rank* rank) {
  OK(ncclCommInitRank(&rank->comm, 3, ids[0], rank->index));
  check_sum(rank, rank->comm, 7);
  meet();
  int token = 0;
  if (rank->index == 2) {
    OK(ncclRecv(&token, 1, ncclInt, 0, rank->comm, NULL)); /* so rank 0 is in its group */
    OK(ncclCommAbort(ranks[0].comm));
  } else {
    OK(ncclGroupStart());
    if (rank->index == 0) OK(ncclSend(&token, 1, ncclInt, 2, rank->comm, NULL));
    int never = 0;
    OK(ncclRecv(&never, 1, ncclInt, 2, rank->comm, NULL));
    EXPECT(ncclGroupEnd() == ncclRemoteError);
  }
  meet();
  if (rank->index == 0) {
    meet();
    return;
  }
  ncclComm_t smaller = NULL;
  int lost = 0;
  OK(ncclCommShrink(rank->comm, &lost, 1, &smaller, NULL, NCCL_SHRINK_ABORT));
  check_sum(rank, smaller, 6);
  meet();
  OK(ncclCommDestroy(smaller));
  OK(ncclCommAbort(rank->comm));
}

#if NCCL_VERSION_CODE >= 22807
static void revoke_and_split(Rank* rank) {
  ncclComm_t child = NULL;
  OK(ncclCommInitRank(&rank->comm, 2, ids[0], rank->index));
  check_sum(rank, rank->comm, 3);
  meet();
  if (rank->index == 0 && on_gpus)
    OK(ncclAllReduce(rank->input, rank->output, 2, ncclInt32, ncclSum, rank->comm, rank->stream));
  OK(ncclCommRevoke(rank->comm, NCCL_REVOKE_DEFAULT));
  OK(settle(rank->comm));
  EXPECT(ncclBcast(rank->input, 1, ncclInt, 0, rank->comm, rank->stream) == ncclInvalidUsage);
  EXPECT(ncclCommFinalize(rank->comm) == ncclInvalidArgument);
  OK(ncclCommSplit(rank->comm, 0, 0, &child, NULL));
  check_sum(rank, child, 3);
  finish(child);
  finish(rank->comm);
}
#endif

#if NCCL_VERSION_CODE >= 22902
static void grow(Rank* rank) {
  ncclComm_t larger = NULL;
  rank->comm = NULL;
  if (rank->index < 2) OK(ncclCommInitRank(&rank->comm, 2, ids[0], rank->index));
  if (rank->index == 1) OK(ncclCommGetUniqueId(rank->comm, &ids[1]));
  meet();
  OK(ncclCommGrow(rank->comm, 3, rank->index == 0 ? NULL : &ids[1], rank->index < 2 ? -1 : 2,
                  &larger, NULL));
  check_sum(rank, larger, 7);
  finish(larger);
  finish(rank->comm);
}
#endif

static void sum_of_two(Rank* rank) {
  check_sum(rank, rank->comm, 3);
  finish(rank->comm);
}

static void from_one_thread(void) {
  OK(ncclGetUniqueId(&ids[0]));
  OK(ncclGroupStart());
  for (Rank* rank = ranks; rank < ranks + 2; ++rank) {
    enter(rank);
    OK(ncclCommInitRank(&rank->comm, 2, ids[0], rank->index));
  }
  OK(ncclGroupEnd());
  int device = -1;
  OK(ncclCommCuDevice(ranks[1].comm, &device));
  EXPECT(device == ranks[1].device);
  on_threads(2, sum_of_two);
}

/* A set-up that waits for a rank which never comes is given up at once. */
static void abort_a_set_up(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t comm = NULL;
  config.blocking = 0;
  OK(ncclGetUniqueId(&ids[0]));
  EXPECT(ncclCommInitRankConfig(&comm, 2, ids[0], 0, &config) == ncclInProgress);
  OK(ncclCommAbort(comm));
  memset(&ids[0], 1, sizeof ids[0]);
  EXPECT(ncclCommInitRank(&comm, 2, ids[0], 0) == ncclInvalidArgument && comm == NULL);
}

void test_communicators(void) {
  from_one_thread();
  start(3, split, 2);
  start(2, without_blocking, 1);
  start(2, with_old_config, 1);
  if (getenv("RINGLET_GPU_BLOCKS") == NULL) start(2, with_few_blocks, 1);
  start(2, disagree, 1);
  start(3, abort_a_call, 1);
#if NCCL_VERSION_CODE >= 22807
  start(2, revoke_and_split, 1);
#endif
#if NCCL_VERSION_CODE >= 22902
  start(3, grow, 1);
#endif
  abort_a_set_up();
}
