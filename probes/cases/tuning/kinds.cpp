// C++ containers and idioms, with model-labelled kinds. See case.h.
#include "../case.h"

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

// The pointer is copied for each call. The twin passes it by reference.
struct Settings { u64 limit = 9; };
KERNEL u64 read_by_value(std::shared_ptr<Settings> settings) { return settings->limit; }
KERNEL u64 read_by_reference(const std::shared_ptr<Settings> &settings) { return settings->limit; }
KERNEL u64 pass_settings(const std::shared_ptr<Settings> &settings, bool by_reference, u64 count) {
    u64 sum = 0;
    while (count--)
        sum += by_reference ? read_by_reference(settings) : read_by_value(settings); // BLAME
    return sum;
}
static void case_pass_settings(int twin) {
    // The library uses atomic reference counts once the process has had a second thread.
    start_thread([](void *) -> void * { return nullptr; }, nullptr);
    auto settings = std::make_shared<Settings>();
    MEASURE(1e5, pass_settings(settings, twin, 1e5));
}

// The twin's shapes are grouped by type.
struct Shape { virtual u64 get_area() const = 0; u64 size = 3; };
template <int Factor> struct Polygon : Shape { u64 get_area() const override { return size * size * Factor; } };
KERNEL u64 sum_areas(const std::vector<const Shape *> &shapes) {
    u64 total = 0;
    for (const Shape *shape : shapes)
        total += shape->get_area(); // BLAME
    return total;
}
static void case_sum_areas(int twin) {
    const Shape *prototypes[] = {new Polygon<1>, new Polygon<2>, new Polygon<3>, new Polygon<5>};
    u32 *types = sort_if(twin, generate_integers(60000, 4), 60000);
    std::vector<const Shape *> shapes;
    for (u32 i = 0; i < 60000; i++) shapes.push_back(prototypes[types[i]]);
    MEASURE(60000, sum_areas(shapes));
}

// The twin's readings are sorted.
KERNEL u64 copy_alarms(u32 *alarms, const u32 *readings, u64 count) {
    return std::copy_if(readings, readings + count, alarms, [](u32 reading) { return reading > 600; }) - alarms; // BLAME
}
static void case_copy_alarms(int twin) {
    u32 *readings = sort_if(twin, generate_integers(1e5, 1000), 1e5), *alarms = NEW(u32, 1e5);
    MEASURE(1e5, copy_alarms(alarms, readings, 1e5));
}

// The twin's map is small.
KERNEL u64 find_accounts(const std::unordered_map<u32, u64> &accounts, const u32 *ids, u64 count) {
    u64 total = 0;
    for (u64 i = 0; i < count; i++)
        total += accounts.find(ids[i])->second; // BLAME
    return total;
}
static void case_find_accounts(int twin) {
    u32 size = twin ? 300 : 1 << 20, *ids = generate_integers(1 << 20, size);
    auto &accounts = *new std::unordered_map<u32, u64>(size);
    for (u32 id = 0; id < size; id++) accounts[id] = id;
    MEASURE(1 << 20, find_accounts(accounts, ids, 1 << 20));
}

// Each of 1,536 template instances runs once per record. The twin runs 16 of them repeatedly.
template <u64 Field> KERNEL __attribute__((aligned(128))) u64 validate_field(const u64 *record) { // BLAME
    constexpr u64 key = (Field + 1) * 0x9e3779b97f4a7c15;
    return (record[0] ^ key) + (record[1] & key >> 1) + (record[2] | key >> 2) + (record[3] ^ key >> 3); // BLAME
}
template <u64... Fields> KERNEL u64 validate_record(const u64 *record, std::integer_sequence<u64, Fields...>) {
    return (validate_field<Fields * 389 % 1536>(record) ^ ...); // BLAME
}
template <u64 FieldCount> static u64 validate_records(const u64 *record) {
    u64 result = 0;
    for (u64 i = 0; i < 30720; i += FieldCount) result += validate_record(record, std::make_integer_sequence<u64, FieldCount>());
    return result;
}
static void case_validate_record(int twin) {
    u64 *record = NEW(u64, 4);
    MEASURE(30720, twin ? validate_records<16>(record) : validate_records<1536>(record));
}

int main(int argc, char **argv) {
    CASE(pass_settings, atomic);
    CASE(sum_areas, target);
    CASE(copy_alarms, direction);
    CASE(find_accounts, miss);
    CASE(validate_record, fetch);
    return 2;
}
