#include "gpu/emulated/nccl.h"

#include <c10/util/BFloat16.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "gpu/emulated/memory.h"
#include "gpu/emulated/trace.h"

namespace caravan::emulated {
namespace {

using train::gpu::Nccl;

constexpr auto kMisuse = static_cast<Nccl::Result>(5);
constexpr auto kRemoteError = static_cast<Nccl::Result>(6);

/// Never destroyed: a thread may still be in a call when another aborts it.
struct Member {
  int size;
  int rank;
  int device;
  /// A Unix socket to each other member.
  std::vector<int> sockets;
};

/// Every collective is made of these.
struct Move {
  int peer;
  const void* from;
  void* to;
  std::size_t bytes;
  /// What it adds as, if it does not overwrite.
  std::optional<Nccl::Type> adds;
};

struct Group {
  const Member* member = nullptr;
  Nccl::Queue stream = nullptr;
  std::vector<Move> moves;
};
thread_local Group t_group;

bool write_all(int socket, const void* data, std::size_t size) {
  for (ssize_t done = 0; size > 0; data = static_cast<const char*>(data) + done, size -= done) {
    done = send(socket, data, size, MSG_NOSIGNAL);
    if (done < 0 && errno != EINTR) return false;
    done = std::max<ssize_t>(done, 0);
  }
  return true;
}

bool read_all(int socket, void* data, std::size_t size) {
  for (ssize_t done = 0; size > 0; data = static_cast<char*>(data) + done, size -= done) {
    done = recv(socket, data, size, 0);
    if (done == 0 || (done < 0 && errno != EINTR)) return false;
    done = std::max<ssize_t>(done, 0);
  }
  return true;
}

/// All that a group moves between two members.
struct Exchange {
  std::string out;
  std::string in;

  Nccl::Result run(int socket, bool writes_first) {
    const std::array own{out.size(), in.size()};
    std::array<std::size_t, 2> other{};
    if (!write_all(socket, &own, sizeof own) || !read_all(socket, &other, sizeof other)) return kRemoteError;
    if (other != std::array{in.size(), out.size()}) return kMisuse;
    const auto give = [&] { return write_all(socket, out.data(), out.size()); };
    const auto take = [&] { return read_all(socket, in.data(), in.size()); };
    return (writes_first ? give() && take() : take() && give()) ? Nccl::Success : kRemoteError;
  }
};

template <typename T>
void add(std::byte* sums, std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    T value;
    std::memcpy(&value, bytes.data() + at, sizeof(T));
    *reinterpret_cast<T*>(sums + at) += value;
  }
}

Nccl::Result group_end() {
  const auto [member, stream, moves] = std::exchange(t_group, {});
  if (member == nullptr) return Nccl::Success;
  if (member->device != current_device()) return kMisuse;
  const Moment moment = enqueue(c10::Stream(c10::Stream::UNSAFE, current_stream(member->device).device(),
                                            reinterpret_cast<std::intptr_t>(stream)));
  std::map<int, Exchange> exchanges;
  std::int64_t sent = 0;
  for (const Move& move : moves) {
    if (move.bytes == 0) return kMisuse;
    Exchange& exchange = exchanges[move.peer];
    if (move.from == nullptr) {
      exchange.in.resize(exchange.in.size() + move.bytes);
      continue;
    }
    exchange.out.append(reinterpret_cast<char*>(touch(moment, "NCCL", move.from, move.bytes, false)), move.bytes);
    if (move.peer != member->rank) sent += static_cast<std::int64_t>(move.bytes);
  }
  // Every member takes its peers in rising order, so all pairs are in one order.
  std::map<int, std::string_view> arrived;
  for (auto& [peer, exchange] : exchanges) {
    arrived[peer] = peer == member->rank ? exchange.out : exchange.in;
    if (peer == member->rank) continue;
    if (const Nccl::Result result = exchange.run(member->sockets.at(peer), member->rank < peer)) return result;
  }
  for (const Move& move : moves) {
    if (move.to == nullptr) continue;
    std::byte* const to = touch(moment, "NCCL", move.to, move.bytes, true);
    const std::string_view bytes = arrived[move.peer].substr(0, move.bytes);
    arrived[move.peer].remove_prefix(move.bytes);
    if (!move.adds) std::memcpy(to, bytes.data(), bytes.size());
    if (move.adds == Nccl::Float32) add<float>(to, bytes);
    if (move.adds == Nccl::Bfloat16) add<c10::BFloat16>(to, bytes);
  }
  trace({member->device, "nccl", "group", 1, sent});
  return Nccl::Success;
}

const Member& member(Nccl::Comm comm) { return *static_cast<Member*>(comm); }
std::size_t width(Nccl::Type type) { return type == Nccl::Uint8 ? 1 : type == Nccl::Float32 ? 4 : 2; }

Nccl::Result queue(Nccl::Comm comm, Nccl::Queue stream, const Move& move) {
  if (t_group.member != nullptr && (t_group.member != comm || t_group.stream != stream)) return kMisuse;
  t_group.member = &member(comm);
  t_group.stream = stream;
  t_group.moves.push_back(move);
  return Nccl::Success;
}

Nccl::Result give(const void* from, std::size_t count, Nccl::Type type, int peer, Nccl::Comm comm, Nccl::Queue stream) {
  return queue(comm, stream, {peer, from, nullptr, count * width(type)});
}

Nccl::Result take(void* to, std::size_t count, Nccl::Type type, int peer, Nccl::Comm comm, Nccl::Queue stream) {
  return queue(comm, stream, {peer, nullptr, to, count * width(type)});
}

Nccl::Result reduce(const void* from, void* to, std::size_t count, Nccl::Type type, Nccl::Operation /*sum*/, int root,
                    Nccl::Comm comm, Nccl::Queue stream) {
  if (type != Nccl::Float32 && type != Nccl::Bfloat16) return kMisuse;
  for (int peer = 0; member(comm).rank == root && peer < member(comm).size; ++peer)
    queue(comm, stream, {peer, nullptr, to, count * width(type), peer > 0 ? std::optional(type) : std::nullopt});
  return give(from, count, type, root, comm, stream);
}

Nccl::Result broadcast(const void* from, void* to, std::size_t count, Nccl::Type type, int root, Nccl::Comm comm,
                       Nccl::Queue stream) {
  for (int peer = 0; member(comm).rank == root && peer < member(comm).size; ++peer)
    give(from, count, type, peer, comm, stream);
  return take(to, count, type, root, comm, stream);
}

template <typename Rooted>
Nccl::Result for_each_root(Nccl::Comm comm, Rooted rooted) {
  for (int root = 0; root < member(comm).size; ++root) {
    if (const Nccl::Result result = rooted(root)) return result;
  }
  return Nccl::Success;
}

Nccl::Result all_reduce(const void* from, void* to, std::size_t count, Nccl::Type type, Nccl::Operation sum,
                        Nccl::Comm comm, Nccl::Queue stream) {
  return for_each_root(comm, [&](int root) { return reduce(from, to, count, type, sum, root, comm, stream); });
}

Nccl::Result reduce_scatter(const void* from, void* to, std::size_t count, Nccl::Type type, Nccl::Operation sum,
                            Nccl::Comm comm, Nccl::Queue stream) {
  return for_each_root(comm, [&](int root) {
    return reduce(static_cast<const char*>(from) + root * count * width(type), to, count, type, sum, root, comm,
                  stream);
  });
}

Nccl::Result all_gather(const void* from, void* to, std::size_t count, Nccl::Type type, Nccl::Comm comm,
                        Nccl::Queue stream) {
  return for_each_root(comm, [&](int root) {
    return broadcast(from, static_cast<char*>(to) + root * count * width(type), count, type, root, comm, stream);
  });
}

Nccl::Result get_unique_id(Nccl::UniqueId* id) {
  std::random_device random;
  *id = {};
  fmt::format_to(id->bytes.data(), "caravan-emulated-nccl-{:x}-{:x}-{:x}", getpid(), random(), random());
  return Nccl::Success;
}

/// In the abstract namespace, so that no file is left behind.
sockaddr_un address_of(const Nccl::UniqueId& id, int rank) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(address.sun_path + 1, "{}-{}", id.bytes.data(), rank);
  return address;
}

/// Each member calls those of lower rank, and is called by the others.
Nccl::Result comm_init_rank(Nccl::Comm* comm, int size, Nccl::UniqueId id, int rank) {
  auto* const own = new Member{size, rank, current_device(), std::vector(size, -1)};
  *comm = own;
  const auto new_socket = [] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); };
  const int listener = new_socket();
  sockaddr_un address = address_of(id, rank);
  bool sound =
      bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 && listen(listener, size) == 0;
  std::set<int> devices{own->device};
  for (int i = 0; sound && i + 1 < size; ++i) {
    const int link = i < rank ? new_socket() : accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    address = address_of(id, i);
    for (int tries = 0; i < rank && tries < 60'000; ++tries) {
      if (connect(link, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    const std::array greeting{rank, own->device};
    std::array<int, 2> other{};
    sound = write_all(link, &greeting, sizeof greeting) && read_all(link, &other, sizeof other);
    own->sockets.at(other[0]) = link;
    devices.insert(other[1]);
  }
  close(listener);
  return !sound ? kRemoteError : std::ssize(devices) == size ? Nccl::Success : kMisuse;
}

Nccl::Result comm_abort(Nccl::Comm comm) {
  for (const int link : member(comm).sockets) {
    shutdown(link, SHUT_RDWR);
    close(link);
  }
  return Nccl::Success;
}

Nccl::Result comm_get_async_error(Nccl::Comm /*comm*/, Nccl::Result* state) { return *state = Nccl::Success; }

}  // namespace

Nccl& nccl() {
  static Nccl table{[](Nccl::Result result) { return result == kMisuse ? "invalid usage" : "remote error"; },
                    get_unique_id,
                    comm_init_rank,
                    comm_abort,
                    comm_get_async_error,
                    [] { return Nccl::Success; },
                    group_end,
                    give,
                    take,
                    reduce,
                    broadcast,
                    all_reduce,
                    reduce_scatter,
                    all_gather};
  return table;
}

}  // namespace caravan::emulated
