#include "transports/tcp/tcp_link.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cstring>

#include "base/mapping.hpp"
#include "transports/frame_header.hpp"
#include "transports/tcp/linger.hpp"
#include "transports/tcp/paths.hpp"

namespace ringlet::core {
namespace {

// How much is read beyond a header that has not come yet: a small frame then takes one system call.
constexpr std::size_t lookahead = 4096;
// A header at this offset puts its payload on a cache line.
constexpr std::size_t header_offset = cache_line - sizeof(FrameHeader);

// A payload is striped only if each socket gets about this much.
constexpr std::size_t least_share = 16 << 10;

// One socket, with what it has yet to send and to receive of the current frames. Only the first
// carries headers.
struct Strand {
  Descriptor socket;
  iovec unsent[2] = {};
  std::span<std::byte> missing = {};
};

class TcpLink final : public Link {
 public:
  TcpLink(std::vector<Descriptor> sockets, std::size_t piece_bytes)
      : piece_bytes_(piece_bytes),
        outbox_(piece_bytes),
        inbox_(cache_line + piece_bytes + lookahead) {
    if (sockets.size() > 1)
      events_ = Descriptor::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll set");
    for (Descriptor& socket : sockets) {
      // Edges will do, because a socket is waited for only after it has had no more to give or
      // take.
      epoll_event edges{EPOLLIN | EPOLLOUT | EPOLLET, {}};
      if (events_ && epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket.get(), &edges) < 0)
        fail_system("watch a socket");
      strands_.push_back({std::move(socket)});
    }
  }

  ~TcpLink() override {
    if (!linger_) return;
    for (Strand& strand : strands_) linger_->retire(std::move(strand.socket));
  }

  void use_linger(std::shared_ptr<Linger> linger) {
    linger_ = std::move(linger);
    for (const Strand& strand : strands_) linger_->add(strand.socket);
  }

  bool has_room(std::size_t /*bytes*/) override { return flush(); }

  std::byte* begin_send(const Outgoing& frame) override {
    header_ = frame.header;
    payload_ = frame.home != nullptr ? const_cast<std::byte*>(frame.home) : outbox_.data();
    must_copy_ = frame.home != nullptr && !frame.lend;
    return frame.home != nullptr ? nullptr : outbox_.data();
  }

  Ticket end_send() override {
    ++sent_;
    strands_[0].unsent[0] = {&header_, sizeof header_};
    for (std::size_t i = 0; i < strands_.size(); ++i) {
      const std::span<std::byte> part = share({payload_, header_.bytes}, i);
      strands_[i].unsent[1] = {part.data(), part.size()};
    }
    if (flush()) return 0;
    for (Strand& strand : strands_) {
      iovec& rest = strand.unsent[1];
      if (!must_copy_ || rest.iov_len == 0) continue;
      rest.iov_base =
          std::memcpy(outbox_.data() + (static_cast<std::byte*>(rest.iov_base) - payload_),
                      rest.iov_base, rest.iov_len);
    }
    return sent_;
  }

  bool returned(Ticket ticket) override { return ticket < sent_ || flush(); }

  const Frame* receive(std::span<std::byte> landing) override {
    if (!started_ && !start_frame(landing)) return nullptr;
    bool whole = true;
    for (Strand& strand : strands_) {
      for (std::size_t count = 1; count > 0 && !strand.missing.empty();) {
        count = read(strand, strand.missing);
        strand.missing = strand.missing.subspan(count);
      }
      whole &= strand.missing.empty();
    }
    return whole ? &frame_ : nullptr;
  }

  bool release() override {
    started_ = false;
    return true;
  }

  std::optional<pollfd> arm(unsigned interests) override {
    if (closed_) return std::nullopt;
    if (broken_ != nullptr) return pollfd{broken_->socket.get(), POLLIN | POLLOUT, 0};
    if (events_) return pollfd{events_.get(), POLLIN, 0};
    const int events = ((interests & wants_frame) != 0 ? POLLIN : 0) |
                       ((interests & wants_room) != 0 ? POLLOUT : 0);
    return pollfd{strands_[0].socket.get(), static_cast<short>(events), 0};
  }

  void disarm(short found) override {
    // Only now, so that the caller looks once more for frames that came before the reset.
    closed_ |= broken_ != nullptr;
    epoll_event seen[max_tcp_sockets];
    if (events_ && found != 0) epoll_wait(events_.get(), seen, max_tcp_sockets, 0);
  }

  void abandon() override {}  // the kernel touches the caller's memory only inside our calls

 private:
  std::span<std::byte> share(std::span<std::byte> payload, std::size_t strand) const {
    if (payload.size() < least_share * strands_.size())
      return strand == 0 ? payload : payload.last(0);
    const std::size_t each = round_up(divide_up(payload.size(), strands_.size()), cache_line);
    return payload.subspan(strand * each, std::min(each, payload.size() - strand * each));
  }

  bool flush() {
    bool all = true;
    for (Strand& strand : strands_) all &= flush(strand);
    return all;
  }

  bool flush(Strand& strand) {
    while (strand.unsent[0].iov_len + strand.unsent[1].iov_len > 0) {
      msghdr message{};
      message.msg_iov = strand.unsent;
      message.msg_iovlen = 2;
      const ssize_t count = sendmsg(strand.socket.get(), &message, MSG_NOSIGNAL);
      if (count < 0) {
        if (is_lost("send from")) broken_ = &strand;
        return false;
      }
      std::size_t left = count;
      for (iovec& part : strand.unsent) {
        const std::size_t taken = std::min(left, part.iov_len);
        part = {static_cast<std::byte*>(part.iov_base) + taken, part.iov_len - taken};
        left -= taken;
      }
    }
    return true;
  }

  std::size_t read(const Strand& strand, std::span<std::byte> place) {
    const ssize_t count = recv(strand.socket.get(), place.data(), place.size(), 0);
    if (count == 0 || (count < 0 && is_lost("receive into"))) closed_ = true;
    return std::max<ssize_t>(count, 0);
  }

  // After a failed system call. Throws if the fault is this process's own.
  static bool is_lost(const char* action) {
    const int reason = errno;
    if (reason == EFAULT || is_shortage(reason))
      fail_system(fmt::format("{} the call's buffer", action), reason);
    return reason != EAGAIN;
  }

  // Reads the next header, and decides where its payload goes.
  bool start_frame(std::span<std::byte> landing) {
    std::byte* const front = inbox_.data() + header_offset;
    if (ahead_.size() < sizeof(FrameHeader)) {
      if (!ahead_.empty()) std::memmove(front, ahead_.data(), ahead_.size());
      const std::size_t kept = ahead_.size();
      ahead_ = {front, kept + read(strands_[0], {front + kept, lookahead})};
      if (ahead_.size() < sizeof(FrameHeader)) return false;
    }
    frame_.header = read_frame_header(ahead_.data(), piece_bytes_);
    ahead_ = ahead_.subspan(sizeof(FrameHeader));
    const std::size_t bytes = frame_.header.bytes;
    started_ = true;
    if (ahead_.size() >= bytes) {
      frame_.payload = ahead_.data();
      ahead_ = ahead_.subspan(bytes);
      return true;
    }
    const bool lands = frame_.header.kind == FrameKind::data && landing.size() == bytes;
    std::byte* const place = lands ? landing.data() : front + sizeof(FrameHeader);
    if (place != ahead_.data()) std::memmove(place, ahead_.data(), ahead_.size());
    frame_.payload = place;
    for (std::size_t i = 0; i < strands_.size(); ++i)
      strands_[i].missing = share({place, bytes}, i);
    strands_[0].missing = strands_[0].missing.subspan(ahead_.size());
    ahead_ = {};
    return true;
  }

  std::vector<Strand> strands_;
  std::shared_ptr<Linger> linger_;
  Descriptor events_;  // of all the sockets, if there are several
  std::size_t piece_bytes_;
  bool closed_ = false;
  const Strand* broken_ = nullptr;  // a send on it has failed

  Mapping outbox_;
  FrameHeader header_;
  std::byte* payload_ = nullptr;
  bool must_copy_ = false;
  Ticket sent_ = 0;

  Mapping inbox_;
  std::span<std::byte> ahead_;  // read into the inbox, and part of no started frame
  bool started_ = false;
  Frame frame_;
};

Task<std::unique_ptr<Link>> establish(Connection connection, LinkTerms terms) {
  std::vector<Descriptor> sockets = co_await open_sockets(std::move(connection), terms);
  co_return make_tcp_link(std::move(sockets), terms.piece_bytes, terms.linger);
}

}  // namespace

std::unique_ptr<Link> make_tcp_link(std::vector<Descriptor> sockets, std::size_t piece_bytes,
                                    std::shared_ptr<Linger> linger) {
  auto link = std::make_unique<TcpLink>(std::move(sockets), piece_bytes);
  if (linger) link->use_linger(std::move(linger));
  return link;
}

const Transport tcp_transport{"tcp", false, 12e-6, 2.5e9, establish};

}  // namespace ringlet::core
