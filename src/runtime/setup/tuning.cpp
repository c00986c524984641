#include "runtime/setup/tuning.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "topology/probe.hpp"

namespace ringlet::core {
namespace {

using Json = nlohmann::json;

constexpr const char* format_name = "ringlet-tuning";
constexpr int format_version = 1;
constexpr std::size_t largest_file = 64 << 10;

[[noreturn]] void refuse_file(const std::string& path, const std::string& reason) {
  refuse("RINGLET_TUNING is {}, which {}; `ringlet tune` writes a new one", quote(path), reason);
}

struct Damage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

const Json& member(const Json& object, const char* name) {
  if (!object.is_object() || !object.contains(name))
    throw Damage(fmt::format("{} is missing", name));
  return object[name];
}

double number(const Json& object, const char* name, double least, double most) {
  const Json& value = member(object, name);
  if (!value.is_number() || value.get<double>() < least || value.get<double>() > most)
    throw Damage(fmt::format("{} is not a number from {:g} to {:g}", name, least, most));
  return value.get<double>();
}

std::string words(const Json& value, const char* name) {
  if (!value.is_string()) throw Damage(fmt::format("{} is not text", name));
  return value.get<std::string>();
}

std::optional<Tuning::Link> read_link(const Json& file, const char* name) {
  const Json& link = member(file, name);
  if (link.is_null()) return std::nullopt;
  return Tuning::Link{
      words(member(link, "transport"), "transport"),
      {number(link, "latency_seconds", 1e-9, 10), number(link, "bytes_per_second", 1e3, 1e14)}};
}

Json link_json(const std::optional<Tuning::Link>& link) {
  if (!link) return nullptr;
  return {{"transport", link->transport},
          {"latency_seconds", link->cost.latency},
          {"bytes_per_second", link->cost.bandwidth}};
}

void apply_link(const std::optional<Tuning::Link>& link, std::string_view transport,
                const char* where, LinkCost& cost) {
  if (!link) return;
  if (link->transport != transport) {
    refuse("RINGLET_TUNING has the costs of {} {}, but this job uses {}; run `ringlet tune` again",
           quote(link->transport), where, transport);
  }
  cost = link->cost;
}

}  // namespace

Tuning Tuning::read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(largest_file + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file && !file.eof()) refuse_file(path, "cannot be read (" + system_reason(errno) + ")");
  if (file) refuse_file(path, "is larger than any tuning file");
  text.resize(file.gcount());
  return parse(text, path);
}

Tuning Tuning::parse(std::string_view text, const std::string& path) {
  try {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
      refuse_file(path, "is in UTF-16, but must be in UTF-8");
    const Json file = Json::parse(text);
    if (!file.is_object() || !file.contains("format") || file["format"] != format_name)
      refuse_file(path, "is not a tuning file");
    if (const double version = number(file, "version", 1, 1e6); version != format_version) {
      refuse_file(path, fmt::format("has version {:g}, but this Ringlet reads up to {}", version,
                                    format_version));
    }
    Tuning tuning{{},
                  read_link(file, "within_host"),
                  read_link(file, "between_hosts"),
                  number(file, "reduce_bytes_per_second", 1e3, 1e14)};
    for (const Json& kind : member(file, "hardware"))
      tuning.hardware.push_back(words(kind, "hardware"));
    return tuning;
  } catch (const Json::parse_error& error) {
    refuse_file(path, fmt::format("is damaged: it stops being JSON at byte {}", error.byte));
  } catch (const Json::out_of_range&) {
    refuse_file(path, "is damaged: a number in it overflows");
  } catch (const Damage& damage) {
    refuse_file(path, fmt::format("is damaged: {}", damage.what()));
  }
}

void Tuning::require_this_hardware(const std::string& path) const {
  const std::string own = describe_hardware();
  if (std::ranges::count(hardware, own) > 0) return;
  refuse_file(path, fmt::format("was measured on {}, but this host has {}",
                                quote(join(hardware, "; ")), quote(own)));
}

std::string Tuning::text() const {
  const Json file{{"format", format_name},
                  {"version", format_version},
                  {"hardware", hardware},
                  {"within_host", link_json(within_host)},
                  {"between_hosts", link_json(between_hosts)},
                  {"reduce_bytes_per_second", reduce_bandwidth}};
  return file.dump(2) + "\n";
}

void Tuning::apply(Fabric& fabric, std::string_view within, std::string_view between) const {
  if (fabric.order.size() == 1) return;
  fabric.reduce_bandwidth = reduce_bandwidth;
  if (fabric.per_host > 1) apply_link(within_host, within, "within a host", fabric.within_host);
  if (fabric.hosts() > 1) apply_link(between_hosts, between, "between hosts", fabric.between_hosts);
}

std::string describe_hardware() {
  const Machine& machine = local_processors();
  const std::vector<const Part*> packages = machine.all(PartKind::package);
  std::string model(trim(packages.empty() ? "" : packages[0]->model));
  // Firmware strings need not be UTF-8.
  std::erase_if(model, [](unsigned char letter) { return letter < 0x20 || letter > 0x7e; });
  return fmt::format("{}, {} cores", model.empty() ? "an unnamed processor" : model.substr(0, 100),
                     machine.all(PartKind::core).size());
}

}  // namespace ringlet::core
