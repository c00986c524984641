/* Ringlet's C API for jobs that outlive some of their ranks. The rules of ringlet.h apply. */
#ifndef RINGLET_ELASTIC_H
#define RINGLET_ELASTIC_H

#include "ringlet/ringlet.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Agreement ----
 * A call can succeed on one rank and fail on another. These functions give every survivor the same
 * answer, however many ranks die meanwhile. They are collective, block, and work after a failure.
 *
 * A rank is lost if it has died or destroyed the communicator, has not answered for
 * RINGLET_PEER_TIMEOUT, or has not made the call within the timeout. The survivors go on only if
 * they are more than half of the ranks not yet lost, or if all the others are known to be dead.
 * Otherwise the call fails, as it does on a rank that the others have lost. So does every later
 * one, and that rank must stop. */

/* Sets *verdict to 0 if `vote` was 0 on some rank that is not lost, and otherwise to 1.
 * `timeout` is in seconds; 0 is the communicator's. If a rank is lost, `comm` has failed. */
RINGLET_API ringlet_result_t ringlet_comm_agree(ringlet_comm_t comm, int vote, double timeout,
                                                int* verdict);
/* Agrees on who is lost, and makes a communicator of the others, who keep their order. It has the
 * parent's settings under those of `config`, and the parent has failed afterwards. A rank that dies
 * meanwhile may be a member, and is lost in the next agreement. Destroy the parent only after an
 * agreement in the new communicator, since until then a slower rank may need this one's answer. */
RINGLET_API ringlet_result_t ringlet_comm_recover(ringlet_comm_t comm,
                                                  const ringlet_config_t* config,
                                                  ringlet_comm_t* survivors);
/* How many ranks the calls above have found lost so far; -1 for null. If `ranks` is not null it
 * gets their list, in ascending order, which is valid until the next such call. */
RINGLET_API int ringlet_comm_lost_ranks(ringlet_comm_t comm, const int** ranks);

/* ---- A sum that does not depend on the number of ranks ----
 * The terms are buffers called shards, numbered from 0, and they are added in one fixed tree. Its
 * root holds all shards. A node of n > 1 shards is the sum of two nodes: its first n / 2 shards,
 * rounded down, and the rest. Each addition rounds to the elements' type. */

/* A node of that tree: one shard, or several that the caller has added as the tree does. */
typedef struct {
  const void* data;
  int first_shard;
  int shards;
} ringlet_partial_sum_t;

/* Gives every rank the root's sum. It is collective, blocks, and takes host memory. The ranks'
 * inputs together must hold each of `shards` shards once; a rank may have none, or up to 4,096.
 * Every buffer has `count` elements. In place: `output` is the data of one input. The data travels
 * exact whatever RINGLET_WIRE says, and a narrow options->wire is refused. */
RINGLET_API ringlet_result_t ringlet_reproducible_sum(ringlet_comm_t comm,
                                                      const ringlet_partial_sum_t* inputs,
                                                      int input_count, int shards, void* output,
                                                      size_t count, ringlet_type_t type,
                                                      const ringlet_options_t* options);

#ifdef __cplusplus
}
#endif
#endif
