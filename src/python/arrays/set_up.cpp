// The ways to make a communicator.
//
// The library's set-up cannot be interrupted, so it runs on a thread of its own. After Ctrl-C that
// thread goes on alone, until the ranks arrive or its time is up, and then drops what it has made.
#include <nanobind/stl/vector.h>

#include <cstring>
#include <future>
#include <thread>

#include "handle.hpp"

namespace ringlet::python {
namespace {

using namespace nb::literals;

// A ringlet_config_t that owns its text.
class Config {
 public:
  Config(nb::handle timeout, nb::handle name, const nb::list& settings)
      : timeout_(read_timeout(timeout)), name_(name.is_none() ? "" : read_text(name, "name")) {
    for (const nb::handle setting : settings) settings_.push_back(read_text(setting, "settings"));
  }

  template <typename Use>
  ringlet_result_t lend(const Use& use) const {
    std::vector<const char*> settings(settings_.size() + 1);
    std::ranges::transform(settings_, settings.begin(),
                           [](const std::string& each) { return each.c_str(); });
    const ringlet_config_t config{sizeof config, timeout_, name_.empty() ? nullptr : name_.c_str(),
                                  settings.data()};
    return use(&config);
  }

 private:
  double timeout_;
  std::string name_;
  std::vector<std::string> settings_;
};

using ConfigPointer = const ringlet_config_t*;

// Destroying waits for other threads, which may want the GIL. A set-up's thread does not have it.
void destroy(ringlet_comm_t comm) {
  const auto call = [&] { return ringlet_comm_destroy(comm); };
  Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? without_gil(call) : call();
}

// `make` must own all that it uses. Gives a Handle, or None.
template <typename Make>
nb::object set_up(const Config& config, Make make) {
  std::packaged_task<SharedComm()> task([config, make = std::move(make)] {
    ringlet_comm_t comm = nullptr;
    check(config.lend([&](ConfigPointer lent) { return make(lent, &comm); }));
    return SharedComm(comm, &destroy);
  });
  std::future<SharedComm> made = task.get_future();
  std::thread thread(std::move(task));
  try {
    wait_interruptibly(forever, [&](double seconds) {
      const std::chrono::duration<double> time(seconds);
      return without_gil([&] { return made.wait_for(time) == std::future_status::ready; });
    });
  } catch (const nb::python_error&) {
    thread.detach();
    throw;
  }
  thread.join();
  SharedComm comm = made.get();
  return comm ? nb::cast(new Handle(std::move(comm)), nb::rv_policy::take_ownership) : nb::none();
}

// A set-up that has been left to itself still makes calls on `parent`, so that one must fail.
template <typename Make>
nb::object derive(const Handle& parent, const Config& config, Make make) {
  try {
    return set_up(config, [comm = parent.open(), make = std::move(make)](ConfigPointer lent,
                                                                         ringlet_comm_t* child) {
      return make(comm.get(), lent, child);
    });
  } catch (const nb::python_error&) {
    parent.abort("it was interrupted");
    throw;
  }
}

ringlet_id_t read_id(const nb::bytes& bytes) {
  ringlet_id_t id;
  if (bytes.size() != sizeof id) {
    refuse("id has " + std::to_string(bytes.size()) + " bytes, but one from create_id() has " +
           std::to_string(sizeof id));
  }
  std::memcpy(&id, bytes.c_str(), sizeof id);
  return id;
}

nb::bytes create_id(const Config& config) {
  ringlet_id_t id;
  check(config.lend([&](ConfigPointer lent) {
    return without_gil([&] { return ringlet_id_create(lent, &id); });
  }));
  return nb::bytes(id.bytes, sizeof id);
}

nb::object from_id(const nb::bytes& bytes, int rank, int size, const Config& config) {
  return set_up(config,
                [id = read_id(bytes), rank, size](ConfigPointer lent, ringlet_comm_t* comm) {
                  return ringlet_comm_init(&id, rank, size, lent, comm);
                });
}

nb::object at(nb::handle root, int rank, int size, const Config& config) {
  return set_up(config, [place = read_text(root, "root"), rank, size](ConfigPointer lent,
                                                                      ringlet_comm_t* comm) {
    return ringlet_comm_init_at(place.c_str(), rank, size, lent, comm);
  });
}

nb::object split(const Handle& parent, int color, int key, const Config& config) {
  return derive(parent, config,
                [color, key](ringlet_comm_t comm, ConfigPointer lent, ringlet_comm_t* child) {
                  return ringlet_comm_split(comm, color, key, lent, child);
                });
}

nb::object shrink(const Handle& parent, const std::vector<int>& excluded, const Config& config) {
  return derive(parent, config,
                [excluded](ringlet_comm_t comm, ConfigPointer lent, ringlet_comm_t* child) {
                  return ringlet_comm_shrink(comm, excluded.data(),
                                             static_cast<int>(excluded.size()), lent, child);
                });
}

nb::object grow(const Handle& parent, nb::handle bytes, int size, const Config& config) {
  std::optional<ringlet_id_t> id;
  if (!bytes.is_none()) id = read_id(nb::bytes(bytes));
  return derive(parent, config,
                [id, size](ringlet_comm_t comm, ConfigPointer lent, ringlet_comm_t* child) {
                  return ringlet_comm_grow(comm, id ? &*id : nullptr, size, lent, child);
                });
}

}  // namespace

void define_set_up(nb::module_& module, nb::class_<Handle>& handle) {
  nb::class_<Config>(module, "Config")
      .def(nb::init<nb::handle, nb::handle, nb::list>(), "timeout"_a.none(), "name"_a.none(),
           "settings"_a);
  module.def("create_id", &create_id);
  module.def("from_id", &from_id);
  module.def("at", &at);
  module.def("from_environment",
             [](const Config& config) { return set_up(config, &ringlet_comm_init_env); });
  module.def("alone",
             [](const Config& config) { return set_up(config, &ringlet_comm_init_alone); });
  handle.def("split", &split);
  handle.def("shrink", &shrink);
  handle.def("grow", &grow, "id"_a.none(), "size"_a, "config"_a);
}

}  // namespace ringlet::python
