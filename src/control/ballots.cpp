#include "control/ballots.hpp"

#include <algorithm>

#include "net/wire.hpp"

namespace ringlet::core {
namespace {

void put_decision(Writer& writer, const Decision& decision) {
  writer.put<std::uint8_t>(decision.yes ? 1 : 0).put_list(decision.lost).put(decision.salt);
  writer.put(static_cast<std::int32_t>(decision.peer_infos.size()));
  for (const std::string& info : decision.peer_infos) writer.put_text(info);
}

Decision get_decision(Reader& reader, int ranks) {
  Decision decision;
  decision.yes = reader.get<std::uint8_t>() != 0;
  decision.lost = reader.get_list<int>();
  int previous = -1;
  for (const int rank : decision.lost) {
    Reader::require(rank > previous && rank < ranks);
    previous = rank;
  }
  decision.salt = reader.get<Secret>();
  const int infos = reader.get_between(0, ranks);
  Reader::require(infos == 0 || infos + std::ssize(decision.lost) == ranks);
  for (int i = 0; i < infos; ++i) decision.peer_infos.push_back(reader.get_text());
  return decision;
}

}  // namespace

bool Decision::excludes(int rank) const { return std::ranges::binary_search(lost, rank); }

Ballot ballot_after(Ballot highest, int leader) {
  return (highest / RINGLET_MAX_RANKS + 1) * RINGLET_MAX_RANKS + leader;
}

std::string Motion::encode() const {
  Writer writer;
  put_decision(writer.put(kind).put(number).put(ballot), decision);
  return writer.bytes();
}

Motion Motion::decode(std::string_view bytes, int ranks) {
  Reader reader(bytes);
  Motion motion;
  motion.kind = static_cast<Kind>(reader.get_between(0, static_cast<int>(Kind::decide)));
  motion.number = reader.get<std::uint64_t>();
  motion.ballot = reader.get<Ballot>();
  motion.decision = get_decision(reader, ranks);
  return motion;
}

std::string Response::encode() const {
  Writer writer;
  put_decision(writer.put(kind).put(ballot), decision);
  return writer.put<std::uint8_t>(vote.yes ? 1 : 0).put_text(vote.peer_info).bytes();
}

Response Response::decode(std::string_view bytes, int ranks) {
  Reader reader(bytes);
  Response response;
  response.kind = static_cast<Kind>(reader.get_between(0, static_cast<int>(Kind::stopped)));
  response.ballot = reader.get<Ballot>();
  response.decision = get_decision(reader, ranks);
  response.vote.yes = reader.get<std::uint8_t>() != 0;
  response.vote.peer_info = reader.get_text();
  return response;
}

}  // namespace ringlet::core
