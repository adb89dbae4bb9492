/* A secant search for the step, which falls back on bisection once it has a bracket. */
#include "pipelines/coding/step_search.h"

#include <math.h>

#include "core/base/bytes.h"

enum {
    MAX_TRIALS = 16,       /* Each is a pass over the chunk, and some sizes cannot be met at all. */
    NEAR_TOLERANCES = 8,   /* From within so many, the slope alone leads to the size. */
    MOST_TOLERANCES = 4,   /* What a search settles for, once it has made so many trials. */
    TOLERANCE_PARTS = 200, /* One part in so many of the size is not worth another pass. */
    MAX_FLATTENING = 8,    /* On a plateau the slope is zero, and would point nowhere. */
};
/* In bits a value: about 0.1 dB. */
static const double max_tolerance = 0.02;
/* From so many bits a value, the slope is known without measuring it. */
static const double fine_grid_bits = 3.5;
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

/* It widens with each trial: where many values are equal, the size moves in jumps. */
static double tolerance_of(const fx_step_search *search, int trial_number)
{
    return fmin(search->bits * fmin(trial_number, MOST_TOLERANCES) / TOLERANCE_PARTS,
                max_tolerance);
}

/* Secants alone may creep along one side of the bracket. */
static bool creeps(trial last, trial now)
{
    return last.made && now.excess / last.excess > 0.5;
}

typedef struct {
    heading heading;
    bracket bracket;
    trial last;
} progress;

/* Returns true if a trial met the size. If it is `rough`, it need only come near. */
static bool close_in(const fx_step_search *search, bool rough, progress *p)
{
    for (int number = 1; number <= MAX_TRIALS; number++) {
        double position = reachable(search, p->heading.position);
        if (p->last.made && position == p->last.position)
            break;
        trial last = p->last, now = p->last = try_at(search, position);
        *(now.excess > 0 ? &p->bracket.too_large : &p->bracket.fitting) = now;
        if (rough && !last.made)
            p->heading.slope = slope_at(position);
        p->heading = head_on(p->heading, last, now, tolerance_of(search, rough ? 1 : number + 1));
        bool knows_slope = last.made || search->bits >= fine_grid_bits;
        if (rough ? knows_slope && fabs(now.excess) < NEAR_TOLERANCES * tolerance_of(search, 1)
                  : now.excess <= 0 && -now.excess <= tolerance_of(search, number))
            return true;
        p->heading.position = keep_within(&p->bracket, p->heading.position, creeps(last, now));
    }
    return false;
}

/* Rough trials that never come near the size are misled by something, and are ignored. */
static heading first_heading(const fx_step_search *search)
{
    /* Doubling the step saves about a bit. */
    heading guess = {search->guess, 1 / FX_OCTAVE};
    progress p = {.heading = guess};
    fx_step_search rough = *search;
    rough.excess_at = search->rough_excess_at;
    return rough.excess_at && close_in(&rough, true, &p) ? p.heading : guess;
}

double fx_step_search_roughly(const fx_step_search *search)
{
    return reachable(search, first_heading(search).position);
}

bool fx_step_search_run(const fx_step_search *search)
{
    progress p = {.heading = first_heading(search)};
    if (close_in(search, false, &p))
        return true;
    trial chosen = better_side(&p.bracket, search->bits);
    if (chosen.made && chosen.position != p.last.position)
        try_at(search, chosen.position);
    return p.bracket.too_large.made;
}
