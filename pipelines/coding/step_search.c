/* A secant search for the step, which falls back on bisection once it has a bracket. */
#include "pipelines/coding/step_search.h"

#include <math.h>

#include "core/base/bytes.h"

enum {
    MAX_TRIALS = 16,       /* Each is a pass over the chunk, and some sizes cannot be met at all. */
    MAX_ROUGH_TRIALS = 6,  /* Ordinary values need two or three. */
    NEAR_TOLERANCES = 8,   /* From within so many, the slope alone leads to the size. */
    BISECT_EVERY = 3,      /* Secants alone may creep along one side of the bracket. */
    TOLERANCE_PARTS = 200, /* One part in so many of the size is not worth another pass. */
    MAX_FLATTENING = 8,    /* On a plateau the slope is zero, and would point nowhere. */
};
/* In bits a value: about 0.1 dB. */
static const double max_tolerance = 0.02;
/* Far finer steps turn values into escapes, which mislead the search. Coarser ones are safe. */
static const double longest_move_finer = 8 * FX_OCTAVE, longest_move_coarser = 32 * FX_OCTAVE;

typedef struct {
    bool made;
    double position, excess;
} trial;

/* The latest trial on each side of the size. */
typedef struct {
    trial too_large, fitting;
} bracket;

static double clamp(double value, double least, double most)
{
    return fmax(least, fmin(value, most));
}

static trial try_at(const fx_step_search *search, double position)
{
    float step = fx_float_from_bits((uint32_t)position);
    return (trial){true, position, search->excess_at(search->coder, step)};
}

/* The bits saved for each unit of position. */
static double slope_between(trial earlier, trial later, double old_slope)
{
    double secant = (earlier.excess - later.excess) / (later.position - earlier.position);
    return fmax(secant, old_slope / MAX_FLATTENING);
}

static double keep_within(const bracket *b, double position, bool bisection_is_due)
{
    if (!b->too_large.made || !b->fitting.made)
        return position;
    bool inside = position > b->too_large.position && position < b->fitting.position;
    return inside && !bisection_is_due ? position
                                       : (b->too_large.position + b->fitting.position) / 2;
}

/* Values of a few levels, such as signs, may take just over the size, or else all become zero. */
static trial better_side(const bracket *b, double bits)
{
    double unused = -b->fitting.excess;
    bool fitting_wastes_most = unused > bits / 2;
    bool too_large_is_nearer = b->too_large.made && b->too_large.excess < unused;
    return fitting_wastes_most && too_large_is_nearer ? b->too_large : b->fitting;
}

/* Where to try next, and the slope to expect there. */
typedef struct {
    double position, slope;
} heading;

static heading head_on(heading h, trial last, trial now, double tolerance)
{
    double slope = last.made ? slope_between(last, now, h.slope) : h.slope;
    double to_middle_of_tolerance = (now.excess + tolerance / 2) / slope;
    return (heading){now.position +
                         clamp(to_middle_of_tolerance, -longest_move_finer, longest_move_coarser),
                     slope};
}

static double reachable(const fx_step_search *search, double position)
{
    return floor(clamp(position, search->finest, search->coarsest));
}

/* On a fine grid, doubling the step saves a bit, but most of it in the first half of the way. */
static double slope_at(double position)
{
    return M_LOG2E / (FX_OCTAVE + fmod(position, FX_OCTAVE));
}

/* Rough trials that never come near the size are misled by something, and are ignored. */
static heading first_heading(const fx_step_search *search, double tolerance)
{
    /* Doubling the step saves about a bit. */
    heading guess = {search->guess, 1 / FX_OCTAVE}, h = guess;
    fx_step_search rough = {.excess_at = search->rough_excess_at, .coder = search->coder};
    trial last = {0};
    for (int number = 1; rough.excess_at && number <= MAX_ROUGH_TRIALS; number++) {
        double position = reachable(search, h.position);
        if (last.made && position == last.position)
            break;
        trial now = try_at(&rough, position);
        if (!last.made)
            h.slope = slope_at(position);
        h = head_on(h, last, now, tolerance);
        if (fabs(now.excess) < NEAR_TOLERANCES * tolerance)
            return h;
        last = now;
    }
    return guess;
}

bool fx_step_search_run(const fx_step_search *search)
{
    double tolerance = fmin(search->bits / TOLERANCE_PARTS, max_tolerance);
    heading h = first_heading(search, tolerance);
    bracket b = {0};
    trial last = {0};

    for (int number = 1; number <= MAX_TRIALS; number++) {
        double position = reachable(search, h.position);
        if (last.made && position == last.position)
            break;
        trial now = try_at(search, position);
        if (now.excess > 0)
            b.too_large = now;
        else if (now.excess < -tolerance)
            b.fitting = now;
        else
            return true;
        h = head_on(h, last, now, tolerance);
        h.position = keep_within(&b, h.position, number % BISECT_EVERY == 0);
        last = now;
    }

    trial chosen = better_side(&b, search->bits);
    if (chosen.made && chosen.position != last.position)
        try_at(search, chosen.position);
    return b.too_large.made;
}
