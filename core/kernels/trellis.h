/* The kernels of trellis-coded quantization (Marcellin and Fischer, 1990), in the compiler's
 * vectors. Each version of the kernels includes this, after defining TRELLIS_WIDTH, the floats in
 * one of its vectors, and TRELLIS_TARGET, its attribute for functions.
 *
 * An even state has the even levels, and an odd state has the odd levels and zero. The parity of an
 * index picks the next state. Among all paths, some come closer than one grid of that size can. */
#ifndef FX_CORE_KERNELS_TRELLIS_H
#define FX_CORE_KERNELS_TRELLIS_H

#include "core/kernels/kernel_set.h"

#define VECTOR_FUNCTION TRELLIS_TARGET __attribute__((always_inline)) static inline

typedef float floats __attribute__((vector_size(4 * TRELLIS_WIDTH)));
typedef int32_t ints __attribute__((vector_size(4 * TRELLIS_WIDTH)));
typedef uint32_t words __attribute__((vector_size(4 * TRELLIS_WIDTH)));
typedef uint8_t octets __attribute__((vector_size(TRELLIS_WIDTH)));

enum {
    STATES = 8,
    MOST_VECTORS = FX_MOST_TRELLISES / TRELLIS_WIDTH,
    STEP = FX_PRICE_PARTS, /* Sizes are in fixed point, with the unit of prices. */
    FAR = 8 * STEP,        /* From this size on, no price can make zero the better index. */
    BARRED = 1 << 28,      /* No path of allowed branches costs as much. */
};

/* A hex digit for each state, from the right: where an even or an odd index leads from it, and so
 * where each leads to it from. */
#define AFTER_EVEN 0x43526170U
#define AFTER_ODD 0x61704352U
#define BEFORE_EVEN 0x13576420U
#define BEFORE_ODD 0x57132064U

#define DIGIT(table, state) ((table) >> 4 * (state)&7)

VECTOR_FUNCTION ints every(int32_t number)
{
    return (ints){0} + number;
}

VECTOR_FUNCTION ints pick(ints mask, ints a, ints b)
{
    return b ^ (mask & (a ^ b));
}

/* A version may define all four of these in a quicker way. */
#ifndef least
VECTOR_FUNCTION ints least(ints a, ints b)
{
    return pick(a < b, a, b);
}

VECTOR_FUNCTION ints gather(const uint32_t *table, ints places)
{
    ints found;
    for (int lane = 0; lane < TRELLIS_WIDTH; lane++)
        found[lane] = (int32_t)table[places[lane]];
    return found;
}

VECTOR_FUNCTION ints load_octets(const uint8_t *from)
{
    octets some;
    memcpy(&some, from, sizeof some);
    return __builtin_convertvector(some, ints);
}

VECTOR_FUNCTION void store_octets(uint8_t *to, ints numbers)
{
    octets some = __builtin_convertvector(numbers, octets);
    memcpy(to, &some, sizeof some);
}
#endif

VECTOR_FUNCTION ints load_ints(const void *from)
{
    ints some;
    memcpy(&some, from, sizeof some);
    return some;
}

VECTOR_FUNCTION ints digit_for(ints is_odd, uint32_t even, uint32_t odd, ints state)
{
    words table = (words)pick(is_odd, every((int32_t)odd), every((int32_t)even));
    return (ints)(table >> (words)(4 * state) & 7);
}

/* The masks are all ones, or none. */
typedef struct {
    ints size; /* Zero for a value that escapes. */
    ints is_zero, is_negative, escapes;
    ints even_row;
} scaled;

VECTOR_FUNCTION scaled scale(float limit, float inverse, const fx_trellis_run *run, size_t at)
{
    ints bits = load_ints(run->values + at), magnitude = bits & INT32_MAX;
    ints fits = (floats)magnitude <= limit;
    magnitude &= fits;
    return (scaled){__builtin_convertvector((floats)magnitude * inverse * (float)STEP + 0.5F, ints),
                    magnitude == 0, bits >> 31, ~fits,
                    run->contexts ? 2 * load_octets(run->contexts + at) : every(0)};
}

/* Of the two indices whose levels lie around the size. */
VECTOR_FUNCTION ints lower_index(ints size, ints state_parity)
{
    return (ints)((words)(size + STEP * state_parity) / (2 * STEP));
}

VECTOR_FUNCTION ints square(ints distance)
{
    return (ints)((words)(distance * distance) / STEP);
}

VECTOR_FUNCTION ints price_in(ints word, int place)
{
    return word >> place * FX_PRICE_BITS & ((1 << FX_PRICE_BITS) - 1);
}

/* What the best even index and the best odd one cost, out of a state. */
typedef struct {
    ints even, odd, even_is_zero;
} branches;

VECTOR_FUNCTION branches weigh(scaled value, int state_parity, const uint32_t *prices)
{
    ints index = lower_index(value.size, every(state_parity));
    ints word = gather(prices, (value.even_row + state_parity) * FX_PRICED_MAGNITUDES +
                                   least(index, every(FX_PRICED_MAGNITUDES - 1)));
    ints above = (value.size + STEP * state_parity) & (2 * STEP - 1);
    ints lower = square(above) + price_in(word, 0);
    ints upper = square(above) + 4 * (STEP - above) + price_in(word, 1);
    ints zero = square(least(value.size, every(FAR))) + price_in(word, 2);
    ints even = pick((index & 1) == 0, lower, upper), odd = lower + upper - even;
    /* Zero must stay zero, and an escape counts as even. */
    return (branches){least(even, zero), odd | (value.is_zero & BARRED), zero <= even};
}

/* Returns a bit for each state that was reached by an odd index, and above those a bit for each
 * parity of state whose best even index is zero. */
VECTOR_FUNCTION ints advance(ints *paths, scaled value, const uint32_t *prices)
{
    branches from[2] = {weigh(value, 0, prices), weigh(value, 1, prices)};
    ints next[STATES], choices = -(2 * from[1].even_is_zero + from[0].even_is_zero);
#pragma GCC unroll 8
    for (unsigned state = STATES; state--;) {
        unsigned even = DIGIT(BEFORE_EVEN, state), odd = DIGIT(BEFORE_ODD, state);
        ints by_even = paths[even] + from[even % 2].even, by_odd = paths[odd] + from[odd % 2].odd;
        next[state] = least(by_even, by_odd);
        choices = 2 * choices - (by_odd < by_even);
    }
#pragma GCC unroll 8
    for (unsigned state = 0; state < STATES; state++)
        paths[state] = next[state];
    return choices;
}

/* Turns the choices at `at` into indices, and returns the states before them. */
VECTOR_FUNCTION ints retreat(ints state, scaled value, const fx_trellis_run *run, size_t at)
{
    ints choices = load_ints(run->indices + at), is_odd = -(choices >> state & 1);
    state = digit_for(is_odd, BEFORE_EVEN, BEFORE_ODD, state);
    ints lower = lower_index(value.size, state & 1);
    ints is_zero = -(choices >> (STATES + (state & 1)) & 1) & ~is_odd;
    ints size = (lower + ((lower ^ is_odd) & 1)) & ~is_zero;

    ints index = ((size ^ value.is_negative) - value.is_negative) | (value.escapes & FX_ESCAPE);
    ints class = pick(size < FX_EXACT_CLASSES, size,
                      ((ints) __builtin_convertvector(size, floats) >> 21) - FX_CLASS_BIAS);
    memcpy(run->indices + at, &index, sizeof index);
    store_octets(run->tokens + at, 2 * class - (index < 0));
    store_octets(run->rows + at, value.even_row + (state & 1));
    return state;
}

VECTOR_FUNCTION ints cheapest_state(const ints *paths)
{
    ints best = {0}, cost = paths[0];
    for (int state = 1; state < STATES; state++) {
        best = pick(paths[state] < cost, every(state), best);
        cost = least(paths[state], cost);
    }
    return best;
}

/* Viterbi's search. On the way forward, the indices hold the choices. */
TRELLIS_TARGET static void trellis_search(const fx_grid *grid, size_t lanes, const uint32_t *prices,
                                          fx_trellis_run run)
{
    float limit = grid->limit, inverse = 1 / grid->step;
    size_t vectors = lanes / TRELLIS_WIDTH, at = 0;
    ints paths[MOST_VECTORS][STATES], states[MOST_VECTORS];
    for (size_t v = 0; v < vectors; v++)
        for (int state = 0; state < STATES; state++)
            paths[v][state] = every(state ? BARRED : 0);
    while (at + lanes <= run.count) {
        for (size_t v = 0; v < vectors; v++, at += TRELLIS_WIDTH) {
            ints choices = advance(paths[v], scale(limit, inverse, &run, at), prices);
            memcpy(run.indices + at, &choices, sizeof choices);
        }
    }
    for (size_t v = 0; v < vectors; v++)
        states[v] = cheapest_state(paths[v]);
    while (at > 0) {
        for (size_t v = vectors; v--;) {
            at -= TRELLIS_WIDTH;
            states[v] = retreat(states[v], scale(limit, inverse, &run, at), &run, at);
        }
    }
}

TRELLIS_TARGET static void trellis_levels(int32_t *states, size_t lanes, const int32_t *indices,
                                          size_t count, int32_t *levels)
{
    for (size_t lane = 0; lane < lanes; lane += TRELLIS_WIDTH) {
        ints state = load_ints(states + lane);
        for (size_t at = lane; at < count; at += lanes) {
            ints index = load_ints(indices + at);
            words nearer_zero = (words)(((index < 0) - (index > 0)) & -(state & 1));
            ints level = pick(index == FX_ESCAPE, index, (ints)(2 * (words)index - nearer_zero));
            memcpy(levels + at, &level, sizeof level);
            state = digit_for(-(index & 1), AFTER_EVEN, AFTER_ODD, state);
        }
        memcpy(states + lane, &state, sizeof state);
    }
}

#endif
