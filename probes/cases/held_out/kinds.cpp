// Held-out C++ cases with model-labelled kinds: score them, but do not tune the model to them. See case.h.
#include "../case.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <numeric>
#include <vector>

// The list's nodes were reordered by a sort. The twin's list is short.
KERNEL u64 sum_list(const std::list<u64> &values, u64 round_count) {
    u64 total = 0;
    while (round_count--)
        total = std::accumulate(values.begin(), values.end(), total); // BLAME
    return total;
}
static void case_sum_list(int twin) {
    u64 size = twin ? 512 : 1 << 18;
    auto &values = *new std::list<u64>(size);
    std::generate(values.begin(), values.end(), generate_u64);
    values.sort();
    MEASURE(1 << 18, sum_list(values, (1 << 18) / size));
}

// Only two fields of each large particle are used. The twin repeats a few particles.
struct Particle { float position, velocity, attributes[14]; };
KERNEL float move_particles(Particle *particles, u64 count, u64 round_count) {
    while (round_count--)
        for (Particle *particle = particles; particle != particles + count; particle++)
            particle->position += particle->velocity; // BLAME
    return particles->position;
}
static void case_move_particles(int twin) {
    auto *particles = static_cast<Particle *>(allocate_pages(128 << 20, MADV_HUGEPAGE));
    u64 count = twin ? 256 : 1 << 21;
    MEASURE(1 << 21, move_particles(particles, count, (1 << 21) / count));
}

// The ring's capacity is not a power of two. The twin's is, and it masks.
KERNEL u64 read_ring(const std::vector<u32> &ring, bool masks, u64 count) {
    u64 sum = 0;
    if (masks)
        for (u64 i = 0; i < count; i++) sum += ring[i * 7 & (ring.size() - 1)];
    else
        for (u64 i = 0; i < count; i++)
            sum += ring[i * 7 % ring.size()]; // BLAME
    return sum;
}
static void case_read_ring(int twin) { std::vector<u32> ring(twin ? 1024 : 1000); MEASURE(1e5, read_ring(ring, twin, 1e5)); }

// A scoped timer surrounds each small task. The twin's surrounds 2,000 tasks.
KERNEL u64 time_tasks(u64 tasks_per_timer, u64 count) {
    std::chrono::steady_clock::duration total{};
    for (u64 i = 0, state = 1; i < count; i += tasks_per_timer) {
        auto start = std::chrono::steady_clock::now(); // BLAME
        for (u64 task = 0; task < tasks_per_timer; task++) { state += task; KEEP(state); }
        total += std::chrono::steady_clock::now() - start; // BLAME
    }
    return total.count();
}
static void case_time_tasks(int twin) { MEASURE(1e5, time_tasks(twin ? 2000 : 1, 1e5)); }

// Each character's hash needs the previous one. The twin hashes eight interleaved streams.
template <u64 StreamCount> KERNEL u64 hash_text(const std::vector<u8> &text) {
    u64 hashes[StreamCount] = {};
    for (u64 i = 0; i < text.size(); i += StreamCount)
#pragma GCC unroll 8
        for (u64 stream = 0; stream < StreamCount; stream++)
            hashes[stream] = (hashes[stream] ^ text[i + stream]) * 0x100000001b3; // BLAME
    return std::accumulate(hashes, hashes + StreamCount, u64{0});
}
static void case_hash_text(int twin) { std::vector<u8> text(1 << 17, 'a'); MEASURE(text.size(), twin ? hash_text<8>(text) : hash_text<1>(text)); }

// No stall. The twin has fewer instructions per pixel.
KERNEL u64 convert_pixels(u32 *pixels, bool swaps_bytes, u64 count) {
    for (u64 round = 0; round < 50; round++) {
        if (swaps_bytes)
            std::transform(pixels, pixels + count, pixels, [](u32 pixel) { return __builtin_bswap32(pixel); });
        else
            std::transform(pixels, pixels + count, pixels, [](u32 pixel) { // BLAME
                return (pixel >> 3 & 0x1f) | (pixel >> 5 & 0x7e0) | (pixel >> 8 & 0xf800) | (pixel & 0xff000000); // BLAME
            });
    }
    return pixels[0];
}
static void case_convert_pixels(int twin) { u32 *pixels = generate_integers(2000, -1); MEASURE(1e5, convert_pixels(pixels, twin, 2000)); }

int main(int argc, char **argv) {
    CASE(sum_list, miss);
    CASE(move_particles, bandwidth);
    CASE(read_ring, divide);
    CASE(time_tasks, serialize);
    CASE(hash_text, chain);
    CASE(convert_pixels, throughput);
    return 2;
}
