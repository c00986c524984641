#include "mock_verbs.hpp"

#include <endian.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

// The header makes these macros, which call the functions below.
#undef ibv_query_port
#undef ibv_reg_mr

using ringlet::test::mock_verbs;
using ringlet::test::MockDevice;

namespace {

ibv_device devices[8];

const MockDevice& device_of(const ibv_context* context) {
  return mock_verbs.devices[context->device - devices];
}

int post_send(ibv_qp* queue, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  mock_verbs.sends.emplace_back(queue->qp_num, request->wr_id);
  return 0;
}

int post_recv(ibv_qp* /*queue*/, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
  mock_verbs.receives.push_back(request->wr_id);
  return 0;
}

int poll_cq(ibv_cq* /*queue*/, int /*room*/, ibv_wc* found) {
  if (mock_verbs.completions.empty()) return 0;
  *found = mock_verbs.completions.front();
  mock_verbs.completions.pop_front();
  return 1;
}

template <typename T>
int destroy(T* object) {
  delete object;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-named-parameter,bugprone-reserved-identifier,readability-identifier-naming)
ibv_device** ibv_get_device_list(int* count) {
  *count = static_cast<int>(mock_verbs.devices.size());
  auto* list = new ibv_device*[*count];
  for (int i = 0; i < *count; ++i) {
    list[i] = &(devices[i] = {.transport_type = IBV_TRANSPORT_IB});
    mock_verbs.devices[i].name.copy(devices[i].name, sizeof devices[i].name - 1);
  }
  return list;
}
void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* ibv_open_device(ibv_device* device) {
  auto* context = new ibv_context{.device = device, .async_fd = eventfd(0, 0)};
  context->ops.post_send = post_send;
  context->ops.post_recv = post_recv;
  context->ops.poll_cq = poll_cq;
  return context;
}
int ibv_close_device(ibv_context* context) { return close(context->async_fd) + destroy(context); }

int ibv_query_device(ibv_context*, ibv_device_attr* attributes) {
  attributes->phys_port_cnt = 1;
  attributes->max_qp_rd_atom = attributes->max_qp_init_rd_atom = 16;
  return 0;
}

int ibv_query_port(ibv_context* context, std::uint8_t, _compat_ibv_port_attr* place) {
  const MockDevice& device = device_of(context);
  ibv_port_attr& port = *reinterpret_cast<ibv_port_attr*>(place);
  port.state = device.is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  port.active_mtu = IBV_MTU_4096;
  port.gid_tbl_len = 4;
  port.pkey_tbl_len = static_cast<std::uint16_t>(device.partitions.size());
  port.lid = device.is_roce ? 0 : 7;
  port.link_layer = device.is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  port.flags = device.needs_grh ? IBV_QPF_GRH_REQUIRED : 0;
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t, std::uint32_t index,
                      ibv_gid_entry* entry, std::uint32_t, std::size_t) {
  const bool is_roce = device_of(context).is_roce;
  entry->gid.raw[15] = static_cast<std::uint8_t>(index + 1);
  entry->gid_type = is_roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
  return is_roce || index == 0 ? 0 : ENODATA;
}

int ibv_query_pkey(ibv_context* context, std::uint8_t, int index, __be16* key) {
  *key = htobe16(device_of(context).partitions[index]);
  return 0;
}

int ibv_get_async_event(ibv_context*, ibv_async_event* event) {
  if (mock_verbs.events.empty()) return -1;
  event->event_type = mock_verbs.events.front();
  return 0;
}
void ibv_ack_async_event(ibv_async_event*) { mock_verbs.events.pop_front(); }

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }
int ibv_dealloc_pd(ibv_pd* domain) { return destroy(domain); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd*, void*, std::size_t, std::uint64_t, unsigned access) {
  mock_verbs.access_flags.push_back(access);
  return new ibv_mr{};
}
ibv_mr* ibv_reg_mr(ibv_pd* domain, void* data, std::size_t bytes, int access) {
  return ibv_reg_mr_iova2(domain, data, bytes, 0, access);
}
int ibv_dereg_mr(ibv_mr* registration) { return destroy(registration); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return new ibv_comp_channel{context, eventfd(0, 0)};
}
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return close(channel->fd) + destroy(channel);
}
ibv_cq* ibv_create_cq(ibv_context* context, int, void*, ibv_comp_channel*, int) {
  return new ibv_cq{context};
}
int ibv_destroy_cq(ibv_cq* queue) { return destroy(queue); }

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr*) {
  static std::uint32_t made = 0;
  return new ibv_qp{.context = domain->context, .qp_num = ++made};
}
int ibv_modify_qp(ibv_qp*, ibv_qp_attr* state, int) {
  mock_verbs.modifications.push_back(*state);
  return 0;
}
int ibv_destroy_qp(ibv_qp* queue) { return destroy(queue); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-named-parameter,bugprone-reserved-identifier,readability-identifier-naming)
