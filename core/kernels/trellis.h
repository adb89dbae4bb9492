/* The kernels of trellis-coded quantization (Marcellin and Fischer, 1990), in the compiler's
 * vectors. Each version of the kernels includes this, after defining TRELLIS_WIDTH, the floats in
 * one of its vectors, and TRELLIS_TARGET, its attribute for functions.
 *
 * An even state has the even levels, and an odd state has the odd levels and zero. The parity of an
 * index picks the next state. So each branch offers every fourth level: a subset, named by the
 * remainder of its magnitudes. Among all paths, some come closer than one grid of that size can. */
#ifndef FX_CORE_KERNELS_TRELLIS_H
#define FX_CORE_KERNELS_TRELLIS_H

#include "core/kernels/kernel_set.h"

typedef float floats __attribute__((vector_size(4 * TRELLIS_WIDTH)));
typedef int32_t ints __attribute__((vector_size(4 * TRELLIS_WIDTH)));
typedef uint32_t words __attribute__((vector_size(4 * TRELLIS_WIDTH)));
typedef uint8_t octets __attribute__((vector_size(TRELLIS_WIDTH)));

enum { STATES = 8, SUBSETS = 4 };

/* A hex digit for each state, from the right: where an even or an odd index leads from it, and so
 * where each leads to it from. */
#define AFTER_EVEN 0x43526170U
#define AFTER_ODD 0x61704352U
#define BEFORE_EVEN 0x13576420U
#define BEFORE_ODD 0x57132064U

#define DIGIT(table, state) ((table) >> 4 * (state)&7)
#define SUBSET(state, is_odd) ((state) % 2 * 3 ^ (is_odd)*2)

TRELLIS_TARGET static inline ints pick(ints mask, ints a, ints b)
{
    return (mask & a) | (~mask & b);
}

TRELLIS_TARGET static inline floats pick_float(ints mask, floats a, floats b)
{
    return (floats)pick(mask, (ints)a, (ints)b);
}

TRELLIS_TARGET static inline ints digit_for(ints is_odd, uint32_t even, uint32_t odd, ints state)
{
    words table = (words)pick(is_odd, (ints){0} + (int32_t)odd, (ints){0} + (int32_t)even);
    return (ints)(table >> (words)(4 * state) & 7);
}

/* A version may define a quicker way. */
#ifndef TRELLIS_GATHER
#define TRELLIS_GATHER gather
static inline floats gather(const float *table, ints places)
{
    floats found;
    for (int lane = 0; lane < TRELLIS_WIDTH; lane++)
        found[lane] = table[places[lane]];
    return found;
}
#endif

typedef struct {
    floats size; /* In steps; zero for a value that escapes. */
    ints is_negative, escapes;
} scaled;

TRELLIS_TARGET static inline scaled scale(const fx_grid *grid, float inverse, const float *values)
{
    ints bits;
    memcpy(&bits, values, sizeof bits);
    floats size = (floats)(bits & INT32_MAX);
    ints fits = size <= grid->limit;
    return (scaled){(floats)((ints)size & fits) * inverse, bits >> 31, ~fits};
}

/* It is -1 where subset 3 has zero. */
TRELLIS_TARGET static inline ints nearest_level(floats size, ints subset)
{
    ints lowest = __builtin_convertvector(size, ints) - 1;
    return lowest + ((subset - lowest) & 3);
}

/* Leaves in `choices` a bit for each state that was reached by an odd index, and above those a bit
 * for each subset whose best level is zero. */
TRELLIS_TARGET static inline void advance(floats *paths, scaled value, const float *prices,
                                          ints rows, int32_t *choices)
{
    floats costs[SUBSETS], next[STATES];
    ints chosen = {0};
    floats zero_cost = value.size * value.size;
    /* The four levels around a value have only three indices. */
    ints least = __builtin_convertvector(value.size, ints) >> 1;
    floats near[3];
#pragma GCC unroll 3
    for (int i = 0; i < 3; i++) {
        ints last = (ints){0} + (FX_TRELLIS_PRICES - 1);
        near[i] = TRELLIS_GATHER(prices, rows + pick(least + i < last, least + i, last));
    }
#pragma GCC unroll 4
    for (int subset = 0; subset < SUBSETS; subset++) {
        ints level = nearest_level(value.size, (ints){0} + subset),
             above = ((level + 1) >> 1) - least;
        floats error = value.size - __builtin_convertvector(level, floats);
        floats cost = error * error +
                      pick_float(above == 0, near[0], pick_float(above == 1, near[1], near[2]));
        /* Zero must stay zero, and an escape counts as even. */
        bool is_even = subset == 0 || subset == 3;
        ints takes_zero = is_even ? zero_cost <= cost : value.size == 0;
        costs[subset] = pick_float(takes_zero, is_even ? zero_cost : (floats){0} + 1e20F, cost);
        chosen |= (takes_zero & 1) << (STATES + subset);
    }
#pragma GCC unroll 8
    for (unsigned state = 0; state < STATES; state++) {
        unsigned even = DIGIT(BEFORE_EVEN, state), odd = DIGIT(BEFORE_ODD, state);
        floats by_even = paths[even] + costs[SUBSET(even, 0)];
        floats by_odd = paths[odd] + costs[SUBSET(odd, 1)];
        next[state] = pick_float(by_odd < by_even, by_odd, by_even);
        chosen |= ((by_odd < by_even) & 1) << state;
    }
#pragma GCC unroll 8
    for (unsigned state = 0; state < STATES; state++)
        paths[state] = next[state] - next[0]; /* Small sums keep their precision. */
    memcpy(choices, &chosen, sizeof chosen);
}

/* Turns the choices into indices, and returns the states before them. */
TRELLIS_TARGET static inline ints retreat(ints state, scaled value, int32_t *indices,
                                          uint8_t *tokens)
{
    ints chosen;
    memcpy(&chosen, indices, sizeof chosen);
    ints is_odd = -(chosen >> state & 1);
    state = digit_for(is_odd, BEFORE_EVEN, BEFORE_ODD, state);
    ints subset = (state & 1) * 3 ^ (is_odd & 2);
    ints size = (nearest_level(value.size, subset) + 1) >> 1;
    size &= (chosen >> (STATES + subset) & 1) - 1;

    ints index = pick(value.escapes, (ints){0} + FX_ESCAPE, pick(value.is_negative, -size, size));
    ints class = pick(size < FX_EXACT_CLASSES, size,
                      ((ints) __builtin_convertvector(size, floats) >> 21) - FX_CLASS_BIAS);
    octets token = __builtin_convertvector(2 * class - (index < 0), octets);
    memcpy(indices, &index, sizeof index);
    memcpy(tokens, &token, sizeof token);
    return state;
}

TRELLIS_TARGET static void trellis_search(const fx_grid *grid, const float *prices,
                                          const uint8_t *contexts, const float *values,
                                          size_t count, int32_t *indices, uint8_t *tokens)
{
    float inverse = 1 / grid->step;
    for (size_t first = 0; first < FX_TRELLIS_LANES; first += TRELLIS_WIDTH) {
        floats paths[STATES] = {{0}};
        for (int state = 1; state < STATES; state++)
            paths[state] += 1e10F;
        size_t at = first;
        for (; at < count; at += FX_TRELLIS_LANES) {
            octets own = {0};
            if (contexts)
                memcpy(&own, contexts + at, sizeof own);
            advance(paths, scale(grid, inverse, values + at), prices,
                    __builtin_convertvector(own, ints) * FX_TRELLIS_PRICES, indices + at);
        }
        ints best = {0};
        for (int state = 1; state < STATES; state++) {
            best = pick(paths[state] < paths[0], (ints){0} + state, best);
            paths[0] = pick_float(paths[state] < paths[0], paths[state], paths[0]);
        }
        while (at > first) {
            at -= FX_TRELLIS_LANES;
            best = retreat(best, scale(grid, inverse, values + at), indices + at, tokens + at);
        }
    }
}

TRELLIS_TARGET static void trellis_levels(int32_t *states, const int32_t *indices, size_t count,
                                          int32_t *levels)
{
    for (size_t first = 0; first < FX_TRELLIS_LANES; first += TRELLIS_WIDTH) {
        ints state, index;
        memcpy(&state, states + first, sizeof state);
        for (size_t at = first; at < count; at += FX_TRELLIS_LANES) {
            memcpy(&index, indices + at, sizeof index);
            words level = 2 * (words)index - (words)(((index < 0) - (index > 0)) & -(state & 1));
            memcpy(levels + at, &level, sizeof level);
            state = digit_for(-(index & 1), AFTER_EVEN, AFTER_ODD, state);
        }
        memcpy(states + first, &state, sizeof state);
    }
}

#endif
