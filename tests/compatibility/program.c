/* Passes each struct of the released C API to the library, between two ranks on threads. */
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier): for strdup
#include <pthread.h>
#include <ringlet/ringlet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                               \
  do {                                                                                  \
    if (!(condition)) {                                                                 \
      fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, ringlet_last_error()); \
      _Exit(1);                                                                         \
    }                                                                                   \
  } while (0)
#define MUST(call) EXPECT((call) == RINGLET_SUCCESS)

enum { guard_bytes = 64, guard = 0xff, most_entries = 16 };

/* A copy that is followed by bytes that no field may take for its value, or overwrite. */
static void* guarded(const void* value, size_t size) {
  unsigned char* copy = malloc(size + guard_bytes);
  EXPECT(copy != NULL);
  memcpy(copy, value, size);
  memset(copy + size, guard, guard_bytes);
  return copy;
}

static void release(void* copy, size_t size) {
  for (size_t i = 0; i < guard_bytes; ++i) EXPECT(((unsigned char*)copy)[size + i] == guard);
  free(copy);
}

typedef struct {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  int count;
  char* keys[most_entries];
  void* values[most_entries];
} Table;

static Table table = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static int table_set(void* context, const char* key, const void* value, size_t size) {
  EXPECT(context == &table);
  pthread_mutex_lock(&table.mutex);
  EXPECT(table.count < most_entries);
  table.keys[table.count] = strdup(key);
  table.values[table.count++] = guarded(value, size);
  pthread_cond_broadcast(&table.changed);
  pthread_mutex_unlock(&table.mutex);
  return 0;
}

static int table_get(void* context, const char* key, void* value, size_t size, double timeout) {
  EXPECT(context == &table && timeout > 0 && timeout <= 90);
  pthread_mutex_lock(&table.mutex);
  for (int i = 0;; ++i) {
    while (i == table.count) pthread_cond_wait(&table.changed, &table.mutex);
    if (strcmp(table.keys[i], key) != 0) continue;
    memcpy(value, table.values[i], size);
    pthread_mutex_unlock(&table.mutex);
    return 0;
  }
}

static ringlet_comm_t join(int rank) {
  const char* const settings[] = {"RINGLET_SOCKET_IFNAME=lo", "RINGLET_TRANSPORTS=tcp",
                                  "RINGLET_LOG=error", NULL};
  const ringlet_config_t config = {sizeof config, 90.0, "released", settings};
  const ringlet_store_t store = {sizeof store, &table, table_set, table_get};
  ringlet_config_t* own_config = guarded(&config, sizeof config);
  ringlet_store_t* own_store = guarded(&store, sizeof store);
  ringlet_comm_t comm = NULL;
  MUST(ringlet_comm_init_store(own_store, rank, 2, own_config, &comm));
  release(own_config, sizeof config);
  release(own_store, sizeof store);
  return comm;
}

static void reduce(ringlet_comm_t comm, int rank, ringlet_options_t* options) {
  const float input[3] = {1.0F + rank, 10.0F + rank, 100.0F + rank};
  float output[3] = {-1, -1, -1};
  ringlet_request_t request = NULL;
  options->scale = rank == 0 ? 2 : 3;
  options->memory = RINGLET_MEMORY_HOST;
  MUST(ringlet_all_reduce(comm, input, output, 3, RINGLET_FLOAT32, RINGLET_PREMUL_SUM, options,
                          &request));
  MUST(ringlet_request_wait(request));
  MUST(ringlet_request_free(request));
  EXPECT(output[0] == 8 && output[1] == 53 && output[2] == 503);
  options->scale = 1;
  EXPECT(strcmp(ringlet_comm_transport(comm, 1 - rank), "tcp") == 0);
}

static void exchange(ringlet_comm_t comm, int rank, ringlet_options_t* options) {
  const int64_t sent[2] = {rank + 5, rank + 7};
  int64_t received[2] = {-1, -1};
  const ringlet_status_t unset = {-1, -1, 0};
  ringlet_status_t* status = guarded(&unset, sizeof unset);
  MUST(ringlet_group_start());
  options->tag = 40 + rank;
  MUST(ringlet_send(comm, sent, 2, RINGLET_INT64, 1 - rank, options, NULL));
  options->tag = RINGLET_ANY_TAG;
  MUST(ringlet_recv(comm, received, 2, RINGLET_INT64, RINGLET_ANY_SOURCE, status, options, NULL));
  MUST(ringlet_group_end(NULL));
  EXPECT(status->source == 1 - rank && status->tag == 41 - rank && status->count == 2);
  EXPECT(received[0] == 6 - rank && received[1] == 8 - rank);
  options->tag = 0;
  release(status, sizeof unset);
}

static void* run_rank(void* argument) {
  const int rank = *(const int*)argument;
  const ringlet_options_t defaults = RINGLET_OPTIONS_INIT;
  ringlet_options_t* options = guarded(&defaults, sizeof defaults);
  ringlet_comm_t comm = join(rank);
  reduce(comm, rank, options);
  exchange(comm, rank, options);

  options->label = rank == 0 ? "left" : "right";
  float value = 1;
  EXPECT(ringlet_all_reduce(comm, &value, &value, 1, RINGLET_FLOAT32, RINGLET_SUM, options, NULL) ==
         RINGLET_ERROR_MISMATCH);
  release(options, sizeof defaults);
  ringlet_comm_destroy(comm);
  return NULL;
}

int main(void) {
  EXPECT(ringlet_version() >= RINGLET_VERSION);
  const size_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 1, 2, 2, 4, 8};
  for (int type = RINGLET_INT8; type <= RINGLET_FLOAT64; ++type)
    EXPECT(ringlet_type_size((ringlet_type_t)type) == sizes[type]);

  int ranks[2] = {0, 1};
  pthread_t other;
  EXPECT(pthread_create(&other, NULL, run_rank, &ranks[1]) == 0);
  run_rank(&ranks[0]);
  EXPECT(pthread_join(other, NULL) == 0);
  return 0;
}
