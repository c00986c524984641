/* The part of NCCL that bench/gpu calls, done by Ringlet. With MOCK_NCCL_IDLE it sums nothing. */
#include <pthread.h>
#include <ringlet/ringlet.h>
#include <stdlib.h>

enum { success = 0, invalid_argument = 4, uint8 = 1, float32 = 7, sum = 0, most_ranks = 16 };

typedef struct {
  const ringlet_id_t* id;
  int rank;
  int size;
  ringlet_comm_t* comm;
} Arrival;

static const char* const settings[] = {"RINGLET_SOCKET_IFNAME=lo", "RINGLET_TIMEOUT=30", NULL};
static const ringlet_config_t config = {sizeof config, 0, NULL, settings};

static void* arrive(void* argument) {
  const Arrival* arrival = argument;
  if (ringlet_comm_init(arrival->id, arrival->rank, arrival->size, &config, arrival->comm)) abort();
  return NULL;
}

int ncclGetVersion(int* version) {
  *version = 20901;
  return success;
}

const char* ncclGetErrorString(int result) { return result == success ? "no error" : "refused"; }

int ncclCommInitAll(ringlet_comm_t* comms, int size, const int* gpus) {
  ringlet_id_t id;
  Arrival arrivals[most_ranks];
  pthread_t threads[most_ranks];
  if (size > most_ranks || gpus[0] == gpus[1] || ringlet_id_create(&config, &id))
    return invalid_argument;
  for (int rank = 0; rank < size; ++rank) {
    arrivals[rank] = (Arrival){&id, rank, size, &comms[rank]};
    if (pthread_create(&threads[rank], NULL, arrive, &arrivals[rank])) abort();
  }
  for (int rank = 0; rank < size; ++rank) pthread_join(threads[rank], NULL);
  return success;
}

int ncclCommDestroy(ringlet_comm_t comm) { return ringlet_comm_destroy(comm); }

int ncclAllReduce(const void* input, void* output, size_t count, int type, int op,
                  ringlet_comm_t comm, void* stream) {
  ringlet_options_t options = RINGLET_OPTIONS_INIT;
  options.stream = stream;
  if (type != float32 || op != sum) return invalid_argument;
  if (getenv("MOCK_NCCL_IDLE") != NULL) return success;
  return ringlet_all_reduce(comm, input, output, count, RINGLET_FLOAT32, RINGLET_SUM, &options,
                            NULL);
}

int ncclGroupStart(void) { return ringlet_group_start(); }

int ncclGroupEnd(void) { return ringlet_group_end(NULL); }

int ncclSend(const void* input, size_t count, int type, int peer, ringlet_comm_t comm,
             void* stream) {
  ringlet_options_t options = RINGLET_OPTIONS_INIT;
  options.stream = stream;
  if (type != uint8) return invalid_argument;
  return ringlet_send(comm, input, count, RINGLET_UINT8, peer, &options, NULL);
}

int ncclRecv(void* output, size_t count, int type, int peer, ringlet_comm_t comm, void* stream) {
  ringlet_options_t options = RINGLET_OPTIONS_INIT;
  options.stream = stream;
  if (type != uint8) return invalid_argument;
  return ringlet_recv(comm, output, count, RINGLET_UINT8, peer, NULL, &options, NULL);
}
