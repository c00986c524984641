// What a rank concludes about a peer that has failed before it, or no longer listens.
#include "control/inquiry.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

using namespace ringlet::core;

namespace {

// Rank 0 of two. All runs on one reactor, so the order of its timers decides, and not the load.
struct Abandoned {
  static Roster make_roster() {
    std::vector<PeerInfo> peers(2);
    peers[1].local_name = fmt::format("ringlet-test-inquiry-{}", getpid());
    return {0, peers, {}};
  }

  Task<> hear_notice() {
    co_await reactor.sleep(after(notice_seconds / 2));
    errors.fail({RINGLET_ERROR_MISMATCH, "the peer's account"});
  }

  // As a rank 1 that has failed, and whose notice takes longer than its answer.
  Task<> answer_then_notify(const Descriptor& listening) {
    their_errors.fail({RINGLET_ERROR_TIMEOUT, "the peer's account"});
    const Identity self{{}, 1};
    Descriptor socket = co_await accept_next(reactor, listening);
    Connection caller = co_await Connection::accepted(reactor, std::move(socket), self, never);
    co_await caller.receive(never);
    const std::string request = Writer().put(std::uint32_t{1}).bytes();
    Inquiry answering(theirs, calls);
    co_await answering.answer(std::move(caller), Reader(request));
    co_await hear_notice();
  }

  Task<std::string> verdict() {
    while (!errors.failed()) co_await reactor.sleep(after(0.005));
    co_return errors.error().what();
  }

  Roster roster = make_roster();
  ErrorState errors{roster, ""};
  Reactor reactor;
  ControlContext context{reactor, roster, errors};
  Roster their_roster{1, roster.peers, {}};
  ErrorState their_errors{their_roster, ""};
  ControlContext theirs{reactor, their_roster, their_errors};
  CallSequence calls;
  Inquiry inquiry{context, calls};
};

}  // namespace

TEST_CASE_FIXTURE(Abandoned, "the notice of a peer that failed and left beats a guess") {
  reactor.spawn(hear_notice());
  SUBCASE("about its label") { inquiry.dispute(1, {RINGLET_ERROR_MISMATCH, "a guess"}); }
  SUBCASE("at a timeout") { inquiry.time_out({"a call", 1, 1}, 1); }
  SUBCASE("about its link") { inquiry.lose({"a call", 1, 1}); }
  CHECK_EQ(reactor.finish(verdict()), "the peer's account");
}

TEST_CASE_FIXTURE(Abandoned, "a dispute with a peer that left without a word still ends") {
  inquiry.dispute(1, {RINGLET_ERROR_MISMATCH, "a guess"});
  CHECK_EQ(reactor.finish(verdict()), "a guess");
}

TEST_CASE_FIXTURE(Abandoned, "a peer that has failed, and so waits no longer, is not blamed") {
  const Descriptor listening = listen_local(roster.peers[1].local_name);
  reactor.spawn(answer_then_notify(listening));
  inquiry.time_out({"a call", 1, 1}, 1);
  CHECK_EQ(reactor.finish(verdict()), "the peer's account");
  reactor.cancel_all();
}
