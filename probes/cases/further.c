// Graphs, text, tables and numerics, as applications write them. See case.h.
#include "case.h"

KERNEL u64 roots(const u32 *parent, const u32 *keys, u64 n) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i++) {
        u32 at = keys[i];
        for (int up = 0; up < 3; up++)
            at = parent[at]; // BLAME
        sum += at;
    }
    return sum;
}
static void case_roots(int twin) { u32 n = twin ? 1 << 11 : 1 << 24, *parent = generate_integers(n, n), *keys = generate_integers(1 << 20, n); MEASURE(1 << 20, roots(parent, keys, 1 << 20)); }

KERNEL double page_rank(const u32 *from, const double *rank, double *next, u64 n) {
    for (u64 i = 0; i < n; i++) {
        double sum = 0;
        for (u64 k = 0; k < 6; k++)
            sum += rank[from[6 * i + k]]; // BLAME
        next[i] = 0.15 + 0.85 * sum;
    }
    return next[0];
}
static void case_page_rank(int twin) {
    u32 *from = generate_integers(6 << 18, twin ? 1 << 10 : 1 << 23);
    double *rank = generate_doubles(1 << 23), *next = generate_doubles(1 << 18);
    MEASURE(1 << 18, page_rank(from, rank, next, 1 << 18));
}

KERNEL u32 shuffle(u32 *v, u32 mask, u64 n, u64 state) {
    for (u64 i = 0; i < n; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        u32 j = state >> 32 & mask, mine = v[i & mask];
        u32 other = v[j]; // BLAME
        v[j] = mine; // BLAME
        v[i & mask] = other;
    }
    return v[0];
}
static void case_shuffle(int twin) { u32 n = twin ? 1 << 12 : 1 << 25, *v = generate_indices(n, 0); MEASURE(1 << 20, shuffle(v, n - 1, 1 << 20, generate_u64())); }

typedef struct { u64 id; double price; char name[112]; } Product;
KERNEL double join(const Product *products, const u32 *orders, u64 n) {
    double due = 0;
    for (u64 i = 0; i < n; i++)
        due += products[orders[i]].price * (double)(i & 7); // BLAME
    return due;
}
static void case_join(int twin) { Product *all = (Product *)generate_doubles(16 << 20); u32 *orders = generate_integers(1 << 20, twin ? 128 : 1 << 20); MEASURE(1 << 20, join(all, orders, 1 << 20)); }

KERNEL u64 trie(const u32 *next, const u8 *text, u64 n) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i += 8) {
        u32 node = text[i];
        for (int k = 1; k < 8; k++)
            node = next[16 * node + (text[i + k] & 15)]; // BLAME
        sum += node;
    }
    return sum;
}
static void case_trie(int twin) { u32 nodes = twin ? 256 : 1 << 20, *next = generate_integers(16 * nodes, nodes); u8 *text = (u8 *)generate_integers(1 << 19, -1); MEASURE(1 << 18, trie(next, text, 1 << 21)); }

KERNEL u32 sketch(u32 *rows, u32 mask, u64 n, u64 salt) {
    for (u64 i = 0; i < n; i++) {
        u64 hash = (i + salt) * 0x9e3779b97f4a7c15;
        for (u64 row = 0; row < 3; row++) {
            hash = (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9;
            rows[row * (mask + 1) + (hash >> 32 & mask)]++; // BLAME
        }
    }
    return rows[0];
}
static void case_sketch(int twin) { u32 n = twin ? 1 << 10 : 1 << 23, *rows = generate_integers(3 * n, 2); MEASURE(1 << 18, sketch(rows, n - 1, 1 << 18, generate_u64())); }

KERNEL double embeddings(const float *table, const u32 *ids, u64 n) {
    float sum[16] = {0};
    for (u64 i = 0; i < n; i++)
        for (int k = 0; k < 16; k++)
            sum[k] += table[16ul * ids[i] + k]; // BLAME
    double all = 0;
    for (int k = 0; k < 16; k++) all += sum[k];
    return all;
}
static void case_embeddings(int twin) {
    float *table = NEW(float, 32 << 20);
    for (u64 i = 0; i < 32 << 20; i++) table[i] = i & 3;
    u32 *ids = generate_integers(1 << 20, twin ? 256 : 2 << 20);
    MEASURE(1 << 20, embeddings(table, ids, 1 << 20));
}

KERNEL u32 bit_reverse(const u32 *from, u32 *to, int bits, u64 n) {
    for (u32 i = 0; i < n; i++) {
        u32 r = __builtin_bswap32(i);
        r = (r & 0x0f0f0f0f) << 4 | (r >> 4 & 0x0f0f0f0f);
        r = (r & 0x33333333) << 2 | (r >> 2 & 0x33333333);
        r = (r & 0x55555555) << 1 | (r >> 1 & 0x55555555);
        to[i & 1023] = from[r >> (32 - bits)]; // BLAME
    }
    return to[0];
}
static void case_bit_reverse(int twin) { u32 *from = generate_indices(1 << 24, 0), *to = generate_indices(1024, 0); MEASURE(1 << 22, bit_reverse(from, to, twin ? 11 : 24, 1 << 22)); }

typedef struct Link { struct Link *next; u64 key; } Link;
KERNEL u64 buckets(Link *const *heads, u32 mask, u64 n, u64 salt) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i++) {
        const Link *link = heads[(i + salt) * 0x9e3779b97f4a7c15 >> 35 & mask]; // BLAME
        for (; link; link = link->next) // BLAME
            sum += link->key; // BLAME
    }
    return sum;
}
static void case_buckets(int twin) {
    u32 n = twin ? 1 << 9 : 1 << 22, *at = generate_indices(2 * n, 1);
    Link *links = NEW(Link, 2 * n), **heads = NEW(Link *, n);
    for (u32 i = 0; i < 2 * n; i++) links[at[i]] = (Link){heads[i / 2], i}, heads[i / 2] = &links[at[i]];
    MEASURE(1 << 18, buckets(heads, n - 1, 1 << 18, generate_u64()));
}

KERNEL u64 intersect(const u32 *a, const u32 *b, u64 n) {
    u64 i = 0, j = 0, same = 0;
    while (i < n && j < n) {
        if (a[i] < b[j]) { // BLAME
            i++;
            KEEP(i);
        } else if (a[i] > b[j]) { // BLAME
            j++;
            KEEP(j);
        } else
            same++, i++, j++;
    }
    return same;
}
static void case_intersect(int twin) {
    u32 n = 1 << 17, *a = sort_if(1, generate_integers(n, 1 << 24), n), *b = sort_if(1, generate_integers(n, 1 << 24), n);
    for (u32 i = 0; twin && i < n; i++) a[i] = 2 * i, b[i] = 2 * i + 1;
    MEASURE(n, intersect(a, b, n));
}

KERNEL u64 escape(const u8 *text, u8 *out, u64 n) {
    u8 *at = out;
    for (u64 i = 0; i < n; i++) {
        if (text[i] == '"') // BLAME
            *at++ = '\\';
        *at++ = text[i];
    }
    return at - out;
}
static void case_escape(int twin) {
    u8 *text = NEW(u8, 1 << 18), *out = NEW(u8, 1 << 19);
    for (u64 i = 0; i < 1 << 18; i++) text[i] = (twin ? i : generate_u64()) % 6 ? 'a' : '"';
    MEASURE(1 << 18, escape(text, out, 1 << 18));
}

KERNEL u64 numbers(const u8 *text, u64 n) {
    u64 sum = 0;
    while (n--) {
        u64 value = 0;
        for (; *text != ','; text++) // BLAME
            value = 10 * value + (*text - '0');
        text++, sum += value;
    }
    return sum;
}
static void case_numbers(int twin) {
    u8 *text = NEW(u8, 1 << 20), *at = text;
    for (u64 i = 0; i < 1 << 17; i++, *at++ = ',')
        for (u64 digits = twin ? 4 : 1 + generate_u64() % 7; digits--;) *at++ = '0' + generate_u64() % 10;
    MEASURE(1 << 17, numbers(text, 1 << 17));
}

typedef struct { float limit; u32 feature; } Split;
KERNEL u64 decide(const Split *tree, const float *rows, u64 n) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i++, rows += 8) {
        u64 node = 1;
        while (node < 64) {
            if (rows[tree[node].feature] < tree[node].limit) { // BLAME
                node = 2 * node;
                KEEP(node);
            } else
                node = 2 * node + 1;
        }
        sum += node;
    }
    return sum;
}
static void case_decide(int twin) {
    Split tree[64];
    float *rows = NEW(float, 8 << 14);
    for (u32 i = 1; i < 64; i++) tree[i] = (Split){0.5f, 31 - __builtin_clz(i)};
    for (u64 i = 0; i < 8 << 14; i++) rows[i] = twin && i >= 32 ? rows[i - 32] : generate_u64() % 100 / 100.f;
    MEASURE(1 << 14, decide(tree, rows, 1 << 14));
}

KERNEL u64 binary_gcd(const u32 *v, u64 mask, u64 n) {
    u64 sum = 0;
    for (u64 i = 0; i < n; i++) {
        u32 a = v[i & mask] | 1, b = v[(i + 1) & mask] | 1;
        while (a != b) { // BLAME
            if (a > b) { // BLAME
                a -= b, a >>= __builtin_ctz(a);
                KEEP(a);
            } else
                b -= a, b >>= __builtin_ctz(b);
        }
        sum += a;
    }
    return sum;
}
static void case_binary_gcd(int twin) { u32 *v = generate_integers(1 << 15, -1); MEASURE(1 << 15, binary_gcd(v, twin ? 7 : (1 << 15) - 1, 1 << 15)); }

KERNEL u64 set_bits(const u64 *words, u32 *out, u64 n) {
    u64 found = 0;
    for (u64 i = 0; i < n; i++)
        for (u64 word = words[i]; word; word &= word - 1) // BLAME
            out[found++ & 1023] = 64 * i + __builtin_ctzll(word);
    return found;
}
static void case_set_bits(int twin) {
    u64 *words = NEW(u64, 1 << 16);
    u32 *out = NEW(u32, 1024);
    for (u64 i = 0; i < 1 << 16; i++) words[i] = twin ? 0x1111ul << i % 40 : generate_u64() & generate_u64() & generate_u64() & generate_u64();
    MEASURE(1 << 16, set_bits(words, out, 1 << 16));
}

KERNEL u64 prefix_match(const u8 *text, u64 n, const u8 *pattern, const u32 *fall, u32 len) {
    u64 found = 0;
    for (u64 i = 0, k = 0; i < n; i++) {
        while (k && text[i] != pattern[k]) // BLAME
            k = fall[k - 1];
        if (text[i] == pattern[k]) k++; // BLAME
        if (k == len) found++, k = fall[k - 1]; // BLAME
    }
    return found;
}
static void case_prefix_match(int twin) {
    u8 *text = NEW(u8, 1 << 18);
    for (u64 i = 0; i < 1 << 18; i++) text[i] = twin && i >= 60 ? text[i - 60] : 'a' + generate_u64() % 2;
    MEASURE(1 << 18, prefix_match(text, 1 << 18, (const u8 *)"abaabab", (u32[]){0, 0, 1, 1, 2, 3, 2}, 7));
}

typedef struct Shape { double (*area)(const struct Shape *); double a, b; } Shape;
KERNEL double square(const Shape *s) { return s->a * s->a; }
KERNEL double oblong(const Shape *s) { return s->a * s->b; }
KERNEL double circle(const Shape *s) { return 3.14 * s->a * s->a; }
KERNEL double shapes(const Shape *all, double *out, u64 n) {
    for (u64 i = 0; i < n; i++)
        out[i & 255] = all[i].area(&all[i]); // BLAME
    return out[0];
}
static void case_shapes(int twin) {
    u32 n = 1 << 16, *kinds = sort_if(twin, generate_integers(n, 3), n);
    Shape *all = NEW(Shape, n);
    double *out = generate_doubles(256);
    for (u32 i = 0; i < n; i++) all[i] = (Shape){kinds[i] == 0 ? square : kinds[i] == 1 ? oblong : circle, i, 2};
    MEASURE(n, shapes(all, out, n));
}

KERNEL u64 in_circle(const double *xy, u64 n) {
    u64 hits = 0;
    for (u64 i = 0; i < n; i++)
        if (xy[2 * i] * xy[2 * i] + xy[2 * i + 1] * xy[2 * i + 1] < 0.7) { // BLAME
            hits++;
            KEEP(hits);
        }
    return hits;
}
static void case_in_circle(int twin) {
    double *xy = generate_doubles(1 << 18);
    for (u64 i = 0; twin && i < 1 << 18; i++) xy[i] = i * 0x1p-18;
    MEASURE(1 << 17, in_circle(xy, 1 << 17));
}

KERNEL u64 life(const u8 *now, u8 *next, u64 side) {
    for (u64 i = side + 1; i < side * side - side - 1; i++) {
        const u8 *up = now + i - side, *down = now + i + side;
        u32 near = up[-1] + up[0] + up[1] + now[i - 1] + now[i + 1] + down[-1] + down[0] + down[1];
        if (near == 3) { // BLAME
            KEEP(near);
            next[i] = 1;
        } else if (near == 2) { // BLAME
            KEEP(near);
            next[i] = now[i];
        } else
            next[i] = 0;
    }
    return next[side + 1];
}
static void case_life(int twin) {
    u8 *now = NEW(u8, 1 << 18), *next = NEW(u8, 1 << 18);
    for (u64 i = 0; i < 1 << 18; i++) now[i] = (twin ? i : generate_u64()) % 3 == 0;
    MEASURE(1 << 18, life(now, next, 512));
}

KERNEL u32 stack_span(const u32 *prices, u32 *stack, u64 n) {
    u64 top = 0;
    stack[0] = -1;
    for (u64 i = 0; i < n; i++) {
        while (stack[top] < prices[i]) // BLAME
            top--;
        stack[++top] = prices[i];
    }
    return top;
}
static void case_stack_span(int twin) {
    u32 n = 1 << 17, *prices = generate_integers(n, 1 << 30), *stack = NEW(u32, n + 1);
    for (u32 i = 0; twin && i < n; i++) prices[i] = i + 3 * (3 - i % 4);
    MEASURE(n, stack_span(prices, stack, n));
}

KERNEL double kahan(const double *v, u64 n) {
    double sum = 0, lost = 0;
    for (u64 i = 0; i < n; i++) {
        double y = v[i] - lost, t = sum + y; // BLAME
        lost = (t - sum) - y, sum = t; // BLAME
    }
    return sum;
}
KERNEL double kahan_columns(const double *v, double *sum, double *lost, u64 n) {
    for (u64 i = 0; i < n; i += 64)
        for (u64 k = 0; k < 64; k++) {
            double y = v[i + k] - lost[k], t = sum[k] + y;
            lost[k] = (t - sum[k]) - y, sum[k] = t;
        }
    return sum[0];
}
static void case_kahan(int twin) { double *v = generate_doubles(1 << 15), *sum = generate_doubles(64), *lost = generate_doubles(64); MEASURE(1 << 15, twin ? kahan_columns(v, sum, lost, 1 << 15) : kahan(v, 1 << 15)); }

// Each unknown depends on the previous one, unless `back` is large.
KERNEL double tridiagonal(double *x, const double *d, u64 back, u64 n) {
    for (int pass = 0; pass < 64; pass++)
        for (u64 i = 64; i < n; i++)
            x[i] = (d[i] - 0.3 * x[i - back]) * 0.9; // BLAME
    return x[n - 1];
}
static void case_tridiagonal(int twin) { double *x = generate_doubles(2048), *d = generate_doubles(2048); MEASURE(2048, tridiagonal(x, d, twin ? 64 : 1, 2048)); }

KERNEL u64 rolling(const u8 *text, u64 n) {
    u64 hash = 0;
    for (u64 i = 0; i < n; i++)
        hash = (hash * 257 + text[i]) % 1000000007; // BLAME
    return hash;
}
KERNEL u64 rolling_rows(const u8 *text, u64 *hashes, u64 n) {
    for (u64 i = 0; i < n; i++) hashes[i & 63] = (hashes[i & 63] * 257 + text[i]) % 1000000007;
    return hashes[0];
}
static void case_rolling(int twin) { u8 *text = (u8 *)generate_integers(1 << 14, -1); u64 *hashes = NEW(u64, 64); MEASURE(1 << 16, twin ? rolling_rows(text, hashes, 1 << 16) : rolling(text, 1 << 16)); }

KERNEL u64 huffman(const u8 *lengths, const u8 *bits, u64 n) {
    u64 at = 0, word;
    while (n--) {
        memcpy(&word, bits + at / 8, 8); // BLAME
        at += lengths[word >> at % 8 & 1023]; // BLAME
    }
    return at;
}
KERNEL u64 fixed_width(const u8 *lengths, const u8 *bits, u64 n) {
    u64 sum = 0, word;
    for (u64 at = 0; n--; at += 5) memcpy(&word, bits + at / 8, 8), sum += lengths[word >> at % 8 & 1023];
    return sum;
}
static void case_huffman(int twin) {
    u8 lengths[1024], *bits = (u8 *)generate_integers(1 << 15, -1);
    for (int i = 0; i < 1024; i++) lengths[i] = 1 + generate_u64() % 9;
    MEASURE(1 << 16, (twin ? fixed_width : huffman)(lengths, bits, 1 << 16));
}

KERNEL double logistic(double x, u64 n) {
    while (n--)
        x = 3.9 * x * (1 - x); // BLAME
    return x;
}
KERNEL double logistic_many(double *x, u64 n) {
    for (; n; n -= 256)
        for (int k = 0; k < 256; k++) x[k] = 3.9 * x[k] * (1 - x[k]);
    return x[0];
}
static void case_logistic(int twin) { double *x = generate_doubles(256); MEASURE(1 << 18, twin ? logistic_many(x, 1 << 18) : logistic(x[0], 1 << 18)); }

KERNEL double welford(const double *v, u64 n) {
    double mean = 0, squares = 0;
    for (u64 i = 0; i < n; i++) {
        double away = v[i] - mean; // BLAME
        mean += away / (double)(long)(i + 1); // BLAME
        squares += away * (v[i] - mean);
    }
    return squares;
}
KERNEL double moments(const double *v, double *sums, u64 n) {
    for (u64 i = 0; i < n; i += 32)
        for (u64 k = 0; k < 32; k++) sums[k] += v[i + k], sums[32 + k] += v[i + k] * v[i + k];
    return sums[0];
}
static void case_welford(int twin) { double *v = generate_doubles(1 << 15), *sums = generate_doubles(64); MEASURE(1 << 15, twin ? moments(v, sums, 1 << 15) : welford(v, 1 << 15)); }

KERNEL u64 josephus(u64 n) {
    u32 seat = 0;
    for (u32 people = 2; people < n; people++)
        seat = (seat + 7) % people; // BLAME
    return seat;
}
KERNEL u64 josephus_wraps(u32 *seats, u64 n) {
    for (u32 people = 8; people < n / 64; people++)
        for (int k = 0; k < 64; k++) seats[k] = seats[k] + 7 - (seats[k] + 7 >= people ? people : 0);
    return seats[0];
}
static void case_josephus(int twin) { u32 *seats = NEW(u32, 64); MEASURE(1 << 18, twin ? josephus_wraps(seats, 1 << 18) : josephus(1 << 18)); }

KERNEL u64 base64(const u8 *in, u8 *out, u64 n) {
    static const u8 letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (u64 i = 0; i < n; i++, in += 3, out += 4) {
        u32 word = in[0] << 16 | in[1] << 8 | in[2];
        out[0] = letters[word >> 18], out[1] = letters[word >> 12 & 63], out[2] = letters[word >> 6 & 63], out[3] = letters[word & 63];
    }
    return out[-1];
}
static void case_base64(int twin) { u8 *in = (u8 *)generate_integers(1 << 15, -1), *out = NEW(u8, 1 << 17); (void)twin; MEASURE(1 << 15, base64(in, out, 1 << 15)); }

KERNEL u64 grey(const u8 *rgb, u8 *out, u64 n) {
    for (u64 i = 0; i < n; i++) out[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
    return out[0];
}
static void case_grey(int twin) { u8 *rgb = (u8 *)generate_integers(1 << 16, -1), *out = NEW(u8, 1 << 16); (void)twin; MEASURE(1 << 16, grey(rgb, out, 1 << 16)); }

KERNEL u32 knapsack(u32 *best, const u32 *weights, u64 items, u64 room) {
    for (u64 item = 0; item < items; item++)
        for (u64 w = room, weight = 100 + weights[item]; w >= weight; w--) {
            u32 with = best[w - weight] + item;
            best[w] = with > best[w] ? with : best[w];
        }
    return best[room];
}
static void case_knapsack(int twin) { u32 *best = NEW(u32, 8192), *weights = generate_integers(64, 500); (void)twin; MEASURE(64, knapsack(best, weights, 64, 8191)); }

KERNEL double rotate(double *xyz, const double *m, u64 n) {
    for (int pass = 0; pass < 64; pass++)
        for (double *p = xyz; p < xyz + 3 * n; p += 3) {
            double x = p[0], y = p[1], z = p[2];
            p[0] = m[0] * x + m[1] * y + m[2] * z, p[1] = m[3] * x + m[4] * y + m[5] * z, p[2] = m[6] * x + m[7] * y + m[8] * z;
        }
    return xyz[0];
}
static void case_rotate(int twin) { double *xyz = generate_doubles(3072), m[] = {0.6, -0.8, 0, 0.8, 0.6, 0, 0, 0, 1}; (void)twin; MEASURE(1024, rotate(xyz, m, 1024)); }

KERNEL u64 shortest(u32 *d, u64 n) {
    for (u64 k = 0; k < n; k++)
        for (u64 i = 0; i < n; i++)
            for (u64 j = 0, via = d[i * n + k]; j < n; j++) {
                u32 through = via + d[k * n + j];
                d[i * n + j] = through < d[i * n + j] ? through : d[i * n + j];
            }
    return d[1];
}
static void case_shortest(int twin) { u32 *d = generate_integers(96 * 96, 1000); (void)twin; MEASURE(96, shortest(d, 96)); }

int main(int argc, char **argv) {
    CASE(roots, mem);
    CASE(page_rank, mem);
    CASE(shuffle, mem);
    CASE(join, mem);
    CASE(trie, mem);
    CASE(sketch, mem);
    CASE(embeddings, mem);
    CASE(bit_reverse, mem);
    CASE(buckets, mem);
    CASE(intersect, branch);
    CASE(escape, branch);
    CASE(numbers, branch);
    CASE(decide, branch);
    CASE(binary_gcd, branch);
    CASE(set_bits, branch);
    CASE(prefix_match, branch);
    CASE(shapes, branch);
    CASE(in_circle, branch);
    CASE(life, branch);
    CASE(stack_span, branch);
    CASE(kahan, dep);
    CASE(tridiagonal, dep);
    CASE(rolling, dep);
    CASE(huffman, dep);
    CASE(logistic, dep);
    CASE(welford, dep);
    CASE(josephus, dep);
    CASE(base64, busy);
    CASE(grey, busy);
    CASE(knapsack, busy);
    CASE(rotate, busy);
    CASE(shortest, busy);
    return 2;
}
