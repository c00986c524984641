// Shows a kernel's accesses to the weak-memory mode and to the counts, while either is on.
#include "stand_in/block.hpp"

namespace ringlet::stand_in {
namespace {

Order as_set(Order order, CallSite site) {
  return order > Order::relaxed && settings().weakened.is(site.file, site.line) ? Order::relaxed
                                                                                : order;
}

}  // namespace

void watch_load(const Watched& access, void* value) {
  Block& block = Block::current();
  if (block.is_own(access.address)) return;
  if (block.order)
    block.order->load(access.memory, value, access.bytes, as_set(access.order, access.site));
  if (block.counts) block.counts->load(access.address, value, access.bytes, access.order);
}

void watch_store(const Watched& access, void* value) {
  Block& block = Block::current();
  if (block.is_own(access.address)) return;
  if (block.order)
    block.order->store(access.memory, value, access.bytes, as_set(access.order, access.site));
  if (block.counts && access.order == Order::synchronising) block.counts->fence();
  if (block.counts) block.counts->store();
}

void watch_increment(const std::uint32_t* memory, Order order, CallSite site) {
  Block& block = Block::current();
  if (block.order) block.order->increment(memory, as_set(order, site));
  if (block.counts) block.counts->fence();
}

void watch_fence(Order order, CallSite site) {
  Block& block = Block::current();
  if (block.order) block.order->fence(as_set(order, site));
  if (block.counts) block.counts->fence();
}

}  // namespace ringlet::stand_in
