#include "runtime/internal_calls.hpp"

namespace ringlet::core {
namespace {

Call labelled(Collective collective, std::string_view label, double timeout) {
  Call call;
  call.signature = {.label = label_hash(label), .collective = collective};
  call.label = label;
  call.timeout = timeout;
  return call;
}

}  // namespace

std::vector<std::string> share(Communicator& communicator, std::string own, std::string_view label,
                               double timeout) {
  const auto gather = [&](void* input, void* output, const std::vector<Block>& blocks) {
    Call call = labelled(Collective::all_gatherv, label, timeout);
    call.signature.count = call.planned_bytes = blocks.back().offset + blocks.back().count;
    call.input = {static_cast<std::byte*>(input), blocks[communicator.rank].count};
    call.output = {static_cast<std::byte*>(output), 0, true, blocks};
    communicator.run(std::move(call));
  };
  std::vector<Block> blocks(communicator.size);
  std::vector<std::size_t> sizes(blocks.size());
  std::size_t size = own.size();
  for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = {i * sizeof size, sizeof size};
  gather(&size, sizes.data(), blocks);

  std::size_t total = 0;
  for (std::size_t i = 0; i < blocks.size(); total += sizes[i++]) {
    Reader::require(sizes[i] <= Connection::small_message);
    blocks[i] = {total, sizes[i]};
  }
  std::string all(total, '\0');
  gather(own.data(), all.data(), blocks);
  std::vector<std::string> shares;
  shares.reserve(blocks.size());
  for (const Block& block : blocks) shares.push_back(all.substr(block.offset, block.count));
  return shares;
}

void barrier(Communicator& communicator, std::string_view label, double timeout) {
  communicator.run(labelled(Collective::barrier, label, timeout));
}

void announce(Communicator& communicator, const Call& call) {
  communicator.run({.signature = call.signature,
                    .timeout = call.timeout,
                    .label = call.label,
                    .announces = true});
}

}  // namespace ringlet::core
