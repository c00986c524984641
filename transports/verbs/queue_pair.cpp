#include "transports/verbs/queue_pair.hpp"

#include <arpa/inet.h>
#include <fcntl.h>

#include <algorithm>
#include <random>

#include "net/wire.hpp"

namespace ringlet::core::verbs {
namespace {

constexpr std::uint32_t send_depth = 128;
// Roughly what a provider locks for the queues.
constexpr std::size_t queue_bytes = std::size_t{128} << 10;
constexpr RequestNumber receive_mark = 0;
// A packet is sent again after 4.096 us times 2 to this power, about a second, and at most 7 times.
constexpr std::uint8_t timeout_exponent = 18;

}  // namespace

QueuePair::QueuePair(const Port& given)
    : port(given),
      channel_(ibv_create_comp_channel(port.nic->context())),
      // So that a late packet of an earlier connection with this number is not taken for ours.
      first_packet_(std::random_device()() & QueueTerms::largest_number) {
  if (!channel_) fail_system("create a completion channel");
  if (fcntl(events(), F_SETFL, O_NONBLOCK) < 0) fail_system("set up a completion channel");
  completions_.reset(
      ibv_create_cq(port.nic->context(), send_depth + receive_depth, nullptr, channel_.get(), 0));
  if (!completions_) fail_to_lock("create a completion queue", queue_bytes);

  // There is no way to ask how much a device takes inline.
  for (const std::uint32_t inline_bytes : {192, 64, 0}) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {send_depth, receive_depth, 1, 1, inline_bytes};
    wanted.qp_type = IBV_QPT_RC;
    queue_.reset(ibv_create_qp(port.nic->domain(), &wanted));
    inline_bytes_ = inline_bytes;
    if (queue_) break;
  }
  if (!queue_) fail_to_lock("create a reliable connection", queue_bytes);

  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_INIT;
  state.port_num = port.number;
  state.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  check(ibv_modify_qp(queue_.get(), &state,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "initialise a connection");
  notices.reserve(receive_depth);
  expect_notices(receive_depth);
}

void QueuePair::connect(const Gid& mine, const Gid& theirs, const QueueTerms& peer) {
  static_assert(IBV_MTU_256 == 1 && IBV_MTU_4096 == 5, "as QueueTerms::decode assumes");
  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_RTR;
  state.path_mtu = static_cast<ibv_mtu>(std::min(port.terms.mtu, peer.port.mtu));
  state.dest_qp_num = peer.number;
  state.rq_psn = peer.first_packet;
  state.max_dest_rd_atomic = 1;
  state.min_rnr_timer = 12;  // 0.64 ms
  ibv_ah_attr& path = state.ah_attr;
  path.port_num = port.number;
  path.dlid = static_cast<std::uint16_t>(peer.port.lid);
  // Inside one InfiniBand subnet, the LID is enough.
  path.is_global = mine.kind != GidKind::infiniband || mine.index != 0 || theirs.index != 0 ||
                   !std::equal(mine.bytes.begin(), mine.bytes.begin() + 8, theirs.bytes.begin());
  std::ranges::copy(theirs.bytes, path.grh.dgid.raw);
  path.grh.sgid_index = static_cast<std::uint8_t>(mine.index);
  path.grh.hop_limit = 255;
  check(ibv_modify_qp(queue_.get(), &state,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
        "find a path");

  state.qp_state = IBV_QPS_RTS;
  state.sq_psn = first_packet_;
  state.timeout = timeout_exponent;
  state.retry_cnt = 7;
  state.rnr_retry = 7;  // without end
  state.max_rd_atomic = 1;
  check(ibv_modify_qp(queue_.get(), &state,
                      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
        "start a connection");
}

RequestNumber QueuePair::write(const Passage& passage) {
  return post(IBV_WR_RDMA_WRITE, passage, 0, false);
}

RequestNumber QueuePair::write_and_notify(const Passage& passage, std::uint32_t notice,
                                          bool awaited) {
  return post(IBV_WR_RDMA_WRITE_WITH_IMM, passage, notice, awaited);
}

RequestNumber QueuePair::notify(std::uint32_t notice, bool awaited) {
  return post(IBV_WR_SEND_WITH_IMM, {}, notice, awaited);
}

RequestNumber QueuePair::read(const Passage& passage) {
  return post(IBV_WR_RDMA_READ, passage, 0, true);
}

RequestNumber QueuePair::post(ibv_wr_opcode opcode, const Passage& passage, std::uint32_t notice,
                              bool awaited) {
  // The link's credits keep fewer requests than this in flight. So if the queue seems full, the
  // completions are already there to be polled.
  while (posted_ - completed_ >= send_depth && !failed()) poll();
  if (failed()) return ++posted_;

  ibv_sge range{reinterpret_cast<std::uintptr_t>(passage.local),
                static_cast<std::uint32_t>(passage.bytes), passage.local_key};
  ibv_send_wr request{};
  request.wr_id = ++posted_;
  request.sg_list = &range;
  request.num_sge = passage.bytes > 0 ? 1 : 0;
  request.opcode = opcode;
  request.imm_data = htonl(notice);
  request.wr.rdma = {passage.remote, passage.remote_key};
  if (awaited || posted_ - signalled_ >= signal_period) {
    request.send_flags |= IBV_SEND_SIGNALED;
    signalled_ = posted_;
  }
  if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM && passage.bytes <= inline_bytes_)
    request.send_flags |= IBV_SEND_INLINE;
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(queue_.get(), &request, &refused))
    failure_ = "cannot post a request: " + system_reason(error);
  return posted_;
}

void QueuePair::expect_notices(std::uint32_t count) {
  ibv_recv_wr request{};
  request.wr_id = receive_mark;
  for (std::uint32_t i = 0; i < count && !failed(); ++i) {
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_recv(queue_.get(), &request, &refused))
      failure_ = "cannot post a receive: " + system_reason(error);
  }
}

void QueuePair::poll() {
  constexpr int batch = 16;
  for (int count = batch; count == batch && queue_;) {
    ibv_wc found[batch];
    count = ibv_poll_cq(completions_.get(), batch, found);
    if (count < 0) failure_ = "cannot poll for completions";
    const std::size_t before = notices.size();
    for (const ibv_wc& each : std::span(found, std::max(count, 0))) {
      if (each.status != IBV_WC_SUCCESS) {
        if (!failed()) failure_ = ibv_wc_status_str(each.status);
      } else if (each.wr_id == receive_mark) {
        notices.push_back(ntohl(each.imm_data));
      } else {
        completed_ = each.wr_id;
      }
    }
    expect_notices(notices.size() - before);
  }
}

void QueuePair::arm() {
  if (!std::exchange(armed_, true)) check(ibv_req_notify_cq(completions_.get(), 0), "arm a link");
}

void QueuePair::clear() {
  ibv_cq* source = nullptr;
  void* context = nullptr;
  while (ibv_get_cq_event(channel_.get(), &source, &context) == 0) {
    ibv_ack_cq_events(source, 1);
    armed_ = false;
  }
}

void QueuePair::stop() {
  queue_.reset();
  if (!failed()) failure_ = "it was stopped";
}

}  // namespace ringlet::core::verbs
