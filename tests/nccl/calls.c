/* Every call that moves data, with one thread driving three ranks. */
#include <poll.h>
#include <stdint.h>
#include <string.h>

#include "harness.h"

enum { size = 3, count = 1500, root = 1 };

static float value(int rank, int index) { return (float)((rank * 31 + index * 7) % 23 - 11); }

static float reduced(ncclRedOp_t op, int index) {
  float result = value(0, index);
  for (int rank = 1; rank < size; ++rank) {
    const float next = value(rank, index);
    if (op == ncclSum || op == ncclAvg) result += next;
    if (op == ncclProd) result *= next;
    if (op == ncclMax ? next > result : op == ncclMin && next < result) result = next;
  }
  return op == ncclAvg ? result / size : result;
}

static float host[size * count];

static void fill(void) {
  for (Rank* rank = ranks; rank < ranks + size; ++rank) {
    for (int i = 0; i < size * count; ++i) host[i] = value(rank->index, i);
    put(rank, rank->input, host, sizeof host);
    memset(host, 0x7f, sizeof host);
    put(rank, rank->output, host, sizeof host);
  }
}

/* Each rank `r` makes the call. Then element `i` of the outputs must be `expected` where `when`. */
#define TRY(call, elements, when, expected)                                         \
  do {                                                                              \
    fill();                                                                         \
    OK(ncclGroupStart());                                                           \
    for (Rank* r = ranks; r < ranks + size; ++r) OK(call);                          \
    OK(ncclGroupEnd());                                                             \
    for (Rank* r = ranks; r < ranks + size; ++r) {                                  \
      get(r, host, r->output, sizeof host);                                         \
      for (int i = 0; i < (elements) && (when); ++i) EXPECT(host[i] == (expected)); \
    }                                                                               \
  } while (0)
#define BUFFERS r->input, r->output, count, ncclFloat
#define WHERE r->comm, r->stream

static void collectives(void) {
  for (int op = ncclSum; op <= ncclAvg; ++op)
    TRY(ncclAllReduce(BUFFERS, op, WHERE), count, true, reduced(op, i));
  TRY(pncclAllReduce(BUFFERS, ncclSum, WHERE), count, true, reduced(ncclSum, i));
  TRY(ncclReduce(BUFFERS, ncclMax, root, WHERE), count, r->index == root, reduced(ncclMax, i));
  TRY(ncclBroadcast(BUFFERS, root, WHERE), count, true, value(root, i));
  TRY(ncclBcast(r->index == root ? r->input : r->output, count, ncclFloat, root, WHERE), count,
      r->index != root, value(root, i));
  TRY(ncclAllGather(BUFFERS, WHERE), size * count, true, value(i / count, i % count));
  TRY(ncclReduceScatter(BUFFERS, ncclSum, WHERE), count, true,
      reduced(ncclSum, r->index * count + i));
#if NCCL_VERSION_CODE >= 22800
  TRY(ncclGather(BUFFERS, root, WHERE), size * count, r->index == root,
      value(i / count, i % count));
  TRY(ncclScatter(BUFFERS, root, WHERE), count, true, value(root, r->index * count + i));
  TRY(ncclAlltoAll(BUFFERS, WHERE), size * count, true,
      value(i / count, r->index * count + i % count));
#endif
#ifdef NCCL_COLLCONFIG_INITIALIZER
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  TRY(ncclAllReduceConfig(BUFFERS, ncclMin, WHERE, &config), count, true, reduced(ncclMin, i));
  TRY(ncclScatterConfig(BUFFERS, root, WHERE, NULL), count, true,
      value(root, r->index * count + i));
#endif
}

/* In a group of its own, with itself too, and with an empty message first. */
static ncclResult_t exchange(Rank* r) {
  OK(ncclGroupStart());
  for (int peer = 0; peer < size; ++peer) {
    OK(ncclSend(NULL, 0, ncclChar, peer, WHERE));
    OK(ncclRecv(r->output, 0, ncclChar, peer, WHERE));
    OK(ncclSend((float*)r->input + peer * count, count, ncclFloat, peer, WHERE));
    OK(ncclRecv((float*)r->output + peer * count, count, ncclFloat, peer, WHERE));
  }
  return ncclGroupEnd();
}

/* The two ends agree only on the bytes. */
static ncclResult_t pass_bytes(Rank* r) {
  OK(ncclSend(r->input, count * sizeof(float), ncclChar, (r->index + 1) % size, WHERE));
  return ncclRecv(r->output, count, ncclFloat, (r->index + size - 1) % size, WHERE);
}

static void write_late(void* number) {
  poll(NULL, 0, 50);
  *(int*)number = 5;
}

static void pinned_buffers(void) {
  int* numbers = allocate_pinned(ranks, size * sizeof(int));
  for (int index = 0; index < size; ++index) numbers[index] = index;
  call_in_stream(&ranks[root], write_late, &numbers[root]);
  OK(ncclGroupStart());
  for (Rank* r = ranks; r < ranks + size; ++r)
    OK(ncclAllReduce(&numbers[r->index], &numbers[r->index], 1, ncclInt, ncclSum, WHERE));
  OK(ncclGroupEnd());
  for (int index = 0; index < size; ++index) EXPECT(numbers[index] == 7);

  Rank* r = ranks;
  begin_capture(r);
  EXPECT(ncclBcast(numbers, 1, ncclInt, 0, WHERE) == ncclInvalidUsage);
  EXPECT(strstr(ncclGetLastError(NULL), "pinned host memory") != NULL);
  end_capture(r);
}

/* Each rank has the same element, which the factor multiplies. Elements are given as their bits. */
static void scaled_sum(ncclDataType_t type, size_t bytes, uint64_t element, uint64_t factor,
                       uint64_t expected) {
  for (int residence = ncclScalarDevice; residence <= ncclScalarHostImmediate; ++residence) {
    ncclRedOp_t ops[size];
    for (Rank* r = ranks; r < ranks + size; ++r) {
      void* later = (char*)r->input + 64;
      OK(ncclRedOpCreatePreMulSum(&ops[r->index], residence == ncclScalarDevice ? later : &factor,
                                  type, residence, r->comm));
      put(r, later, &factor, bytes);
      put(r, r->input, &element, bytes);
    }
    OK(ncclGroupStart());
    for (Rank* r = ranks; r < ranks + size; ++r) {
      OK(ncclAllReduce(r->input, r->output, 1, type, ops[r->index], WHERE));
      OK(ncclRedOpDestroy(ops[r->index], r->comm));
    }
    OK(ncclGroupEnd());
    for (Rank* r = ranks; r < ranks + size; ++r) {
      uint64_t result = 0;
      get(r, &result, r->output, bytes);
      EXPECT(result == expected);
      EXPECT(ncclRedOpDestroy(ops[r->index], r->comm) == ncclInvalidArgument);
    }
  }
}

/* 3 ranks x 2 x -0.5 is -3 in the floats, and 3 x 2 x -5 is -30 in the integers. */
static void every_type(void) {
  scaled_sum(ncclInt8, 1, 2, 0xfb, 0xe2);
  scaled_sum(ncclUint8, 1, 2, 0xfb, 0xe2);
  scaled_sum(ncclInt32, 4, 2, (uint32_t)-5, (uint32_t)-30);
  scaled_sum(ncclUint32, 4, 2, (uint32_t)-5, (uint32_t)-30);
  scaled_sum(ncclInt64, 8, 2, (uint64_t)-5, (uint64_t)-30);
  scaled_sum(ncclUint64, 8, 2, (uint64_t)-5, (uint64_t)-30);
  scaled_sum(ncclFloat16, 2, 0x4000, 0xb800, 0xc200);
  scaled_sum(ncclBfloat16, 2, 0x4000, 0xbf00, 0xc040);
  scaled_sum(ncclFloat32, 4, 0x40000000, 0xbf000000, 0xc0400000);
  scaled_sum(ncclFloat64, 8, 0x4000000000000000, 0xbfe0000000000000, 0xc008000000000000);
  scaled_sum(ncclFloat8e4m3, 1, 0x40, 0xb0, 0xc4);
  scaled_sum(ncclFloat8e5m2, 1, 0x40, 0xb8, 0xc2);
}

/* Each replay reads the factor again. */
static void captured_factor(void) {
  ncclRedOp_t ops[size];
  void* graphs[size];
  const size_t far = sizeof host;
  fill();
  for (Rank* r = ranks; r < ranks + size; ++r) {
    OK(ncclRedOpCreatePreMulSum(&ops[r->index], (char*)r->input + far, ncclFloat, ncclScalarDevice,
                                r->comm));
    begin_capture(r);
  }
  OK(ncclGroupStart());
  for (Rank* r = ranks; r < ranks + size; ++r) OK(ncclAllReduce(BUFFERS, ops[r->index], WHERE));
  OK(ncclGroupEnd());
  for (Rank* r = ranks; r < ranks + size; ++r) graphs[r->index] = end_capture(r);
  for (int round = 1; round <= 2; ++round) {
    const float factor = -0.5F * (float)round;
    for (Rank* r = ranks; r < ranks + size; ++r) put(r, (char*)r->input + far, &factor, 4);
    for (Rank* r = ranks; r < ranks + size; ++r) replay(r, graphs[r->index]);
    for (Rank* r = ranks; r < ranks + size; ++r) {
      get(r, host, r->output, sizeof host);
      for (int i = 0; i < count; ++i) EXPECT(host[i] == factor * reduced(ncclSum, i));
    }
  }
}

/* A send of registered memory lends it, and so waits for its receive, though the ring has room. */
static void lent_buffers(void) {
  void* handles[2];
  Rank* r = ranks;
  for (int index = 0; index < 2; ++index)
    OK(ncclCommRegister(ranks[index].comm, ranks[index].input, buffer_bytes, &handles[index]));
  bool lent = false;
  for (int attempt = 0; attempt < 100 && !lent; ++attempt) {
    fill();
    OK(ncclSend(r->input, size * count, ncclFloat, 1, WHERE));
    poll(NULL, 0, 200);
    lent = !has_finished(r);
    OK(ncclRecv(ranks[1].output, size * count, ncclFloat, 0, ranks[1].comm, ranks[1].stream));
    get(&ranks[1], host, ranks[1].output, sizeof host);
    for (int i = 0; i < size * count; ++i) EXPECT(host[i] == value(0, i));
  }
  EXPECT(lent);
  TRY(ncclAllGather(BUFFERS, WHERE), size * count, true, value(i / count, i % count));
  for (int index = 0; index < 2; ++index) OK(ncclCommDeregister(ranks[index].comm, handles[index]));
}

static void registered_memory(void) {
  ncclWindow_t windows[size];
  void* handle = NULL;
  OK(ncclCommRegister(ranks[0].comm, ranks[0].output, buffer_bytes, &handle));
  OK(ncclGroupStart());
  for (Rank* r = ranks; r < ranks + size; ++r)
    OK(ncclCommWindowRegister(r->comm, r->input, buffer_bytes, &windows[r->index], 0));
  OK(ncclGroupEnd());
  /* One rank after another gives its window up, while the rest go on using theirs. */
  for (int leaving = 0; leaving < size; ++leaving) {
    TRY(ncclAllReduce(r->input, r->output, size * count, ncclFloat, ncclSum, WHERE), size * count,
        true, reduced(ncclSum, i));
    OK(ncclCommWindowDeregister(ranks[leaving].comm, windows[leaving]));
  }
  EXPECT(ncclCommDeregister(ranks[1].comm, handle) == ncclInvalidArgument);
  OK(ncclCommDeregister(ranks[0].comm, handle));

  void* memory = NULL;
  OK(ncclMemAlloc(&memory, 100));
  EXPECT(memory != NULL);
  OK(ncclMemFree(memory));
  if (on_gpus) EXPECT(ncclMemAlloc(&memory, (size_t)1 << 50) == ncclUnhandledCudaError);
}

static void refusals(void) {
  Rank* r = ranks;
  EXPECT(ncclGroupEnd() == ncclInvalidUsage);
  EXPECT(ncclAllReduce(BUFFERS, ncclSum, NULL, r->stream) == ncclInvalidArgument);
  EXPECT(ncclAllReduce(BUFFERS, 77, WHERE) == ncclInvalidArgument);
  EXPECT(ncclAllGather(r->input, r->output, 1, 99, WHERE) == ncclInvalidArgument);
  EXPECT(strstr(ncclGetLastError(NULL), "datatype is 99") != NULL);
  EXPECT(ncclSend(r->input, SIZE_MAX / 4 + 2, ncclFloat, 1, WHERE) == ncclInvalidArgument);
  /* The first call of each would wait for ever if it started. */
  OK(ncclGroupStart());
  OK(ncclAllReduce(BUFFERS, ncclSum, WHERE));
  EXPECT(ncclBroadcast(BUFFERS, size, WHERE) == ncclInvalidArgument);
  EXPECT(ncclGroupEnd() == ncclInvalidArgument);
  OK(ncclGroupStart());
  OK(ncclAllReduce(BUFFERS, ncclSum, WHERE));
  EXPECT(ncclAllReduce(NULL, r->output, 1, ncclFloat, ncclSum, WHERE) == ncclInvalidArgument);
  EXPECT(ncclGroupEnd() == ncclInvalidArgument);
  EXPECT(strstr(ncclGetLastError(NULL), "input is null") != NULL);
}

void test_calls(void) {
  ncclComm_t comms[size];
  const int devices[size] = {ranks[0].device, ranks[1].device, ranks[2].device};
  OK(ncclCommInitAll(comms, size, devices));
  for (int index = 0; index < size; ++index) {
    int answers[3];
    ranks[index].comm = comms[index];
    OK(ncclCommCount(comms[index], &answers[0]));
    OK(ncclCommUserRank(comms[index], &answers[1]));
    OK(ncclCommCuDevice(comms[index], &answers[2]));
    EXPECT(answers[0] == size && answers[1] == index && answers[2] == devices[index]);
  }
  refusals();
  collectives();
  TRY(exchange(r), size * count, true, value(i / count, r->index * count + i % count));
  TRY(pass_bytes(r), count, true, value((r->index + size - 1) % size, i));
  every_type();
  if (on_gpus) {
    pinned_buffers();
    captured_factor();
    lent_buffers();
  }
  registered_memory();
  for (int index = 0; index < size; ++index) OK(ncclCommFinalize(comms[index]));
  EXPECT(ncclCommFinalize(comms[0]) == ncclInvalidArgument);
  for (int index = 0; index < size; ++index) OK(ncclCommDestroy(comms[index]));
}
