/* Tries a fixed list of pipelines on a sample, fits the quantizer's bits to the limit, and then
 * holds the winner to the limit on the whole model. A lossy difference is never judged by a sample,
 * since a few rows of a matrix do not show how well its leading directions describe it. */
#include "pipelines/tune/tune.h"

#include <math.h>
#include <stdlib.h>

#include "core/measure/compare.h"

static const char *const specs[] = {"none",
                                    "zstd",
                                    "quantize:bits=16",
                                    "quantize:bits=12",
                                    "quantize:bits=8",
                                    "quantize:bits=6",
                                    "quantize:bits=4",
                                    "quantize:bits=3",
                                    "quantize:bits=2",
                                    "quantize:bits=1",
                                    "quantize:bits=4,trellis=true",
                                    "quantize:bits=2,trellis=true",
                                    "eden:n_bits=8",
                                    "eden:n_bits=4",
                                    "eden:n_bits=2",
                                    "eden:n_bits=1",
                                    "kc",
                                    "skc",
                                    "stc"};

/* An update survives rates that would ruin whole weights. */
static const char *const specs_for_updates[] = {"zstd",
                                                "quantize:bits=8",
                                                "quantize:bits=4",
                                                "quantize:bits=2",
                                                "quantize:bits=1",
                                                "quantize:bits=0.5",
                                                "quantize:bits=0.25",
                                                "quantize:bits=0.1",
                                                "quantize:bits=0.05"};

/* The bits that are tried rise by a hundredth with each rung up to one bit, and then by a tenth. */
enum { LOWEST_RUNG = 5, ONE_BIT_RUNG = 100, HIGHEST_RUNG = 250 };

static double bits_at(int rung)
{
    return rung < ONE_BIT_RUNG ? rung / 100.0 : 1 + (rung - ONE_BIT_RUNG) / 10.0;
}

static double rung_at(double bits)
{
    return bits < 1 ? bits * 100 : ONE_BIT_RUNG + (bits - 1) * 10;
}

static double bits_of(const fx_trial *trial)
{
    return fx_pipeline_value(&trial->pipeline, "bits")->number;
}

static bool has_trellis(const fx_trial *trial)
{
    return fx_pipeline_value(&trial->pipeline, "trellis")->number != 0;
}

static bool quantizes(const fx_trial *trial)
{
    return trial->pipeline.steps[0].stage == &fx_stage_quantize;
}

/* How the whole model has differed from the sample, which shares its bits out differently. */
typedef struct {
    double snr, size;
} bias;

static void correct(fx_trial *trial, bias by)
{
    if (!quantizes(trial) || !trial->estimated)
        return;
    trial->snr += by.snr;
    trial->size = (uint64_t)((double)trial->size * by.size);
}

typedef struct {
    fx_tuning *tuning;
    bias bias;
    fx_sample whole, sample;
    const fx_context *ctx;
    fx_arena arena;
} tuner;

static bool seeks_smallest(const fx_tuning *tuning)
{
    return isfinite(tuning->min_snr);
}

static bool has_limit(const fx_tuning *tuning)
{
    return isfinite(tuning->min_snr) || isfinite(tuning->max_size);
}

static bool within_limits(const fx_tuning *tuning, const fx_trial *trial)
{
    /* A lossy pipeline can be exact on what it packed before, and will not be on the next model. */
    if (!has_limit(tuning))
        return !fx_pipeline_is_lossy(&trial->pipeline);
    return trial->snr >= tuning->min_snr && (double)trial->size <= tuning->max_size;
}

typedef enum { ON_SAMPLE, ON_WHOLE } extent;

/* A refusal leaves `size` zero. The sample was read already, so it is not the input's fault. */
static fx_status measure(tuner *t, fx_trial *trial, extent on, fx_error *err)
{
    fx_context one_core = {.threads = 1};
    fx_status st = on == ON_WHOLE ? fx_trial_run(trial, &t->whole, false, t->ctx, err)
                                  : fx_trial_run(trial, &t->sample, true, &one_core, err);
    if (st != FX_OK && st != FX_ERR_DATA)
        return st;
    if (st != FX_OK)
        trial->size = 0;
    t->tuning->on_trial(trial, st == FX_OK ? NULL : err);
    return FX_OK;
}

/* The speeds are always those of the sample. */
static fx_status assess(tuner *t, fx_trial *trial, fx_error *err)
{
    FX_TRY(measure(t, trial, ON_SAMPLE, err));
    bool misleads = t->tuning->base && quantizes(trial) && trial->estimated;
    return misleads && trial->size ? measure(t, trial, ON_WHOLE, err) : FX_OK;
}

static fx_status try_rung(tuner *t, int rung, bool trellis, fx_trial *trial, fx_error *err)
{
    fx_label spec =
        fx_label_printf("quantize:bits=%g%s", bits_at(rung), trellis ? ",trellis=true" : "");
    FX_TRY(fx_pipeline_parse(&trial->pipeline, spec.text, &t->arena, err));
    return assess(t, trial, err);
}

static void add_candidate(fx_tuning *tuning, const fx_trial *trial)
{
    if (!trial->size)
        return;
    for (size_t i = 0; i < tuning->count; i++)
        if (fx_streq(fx_pipeline_spec(&tuning->candidates[i].pipeline).text,
                     fx_pipeline_spec(&trial->pipeline).text))
            return;
    if (tuning->count < FX_MAX_CANDIDATES)
        tuning->candidates[tuning->count++] = *trial;
}

static fx_status try_specs(tuner *t, const char *const *list, size_t count, fx_error *err)
{
    for (size_t i = 0; i < count; i++) {
        fx_trial trial = {0};
        FX_TRY(fx_pipeline_parse(&trial.pipeline, list[i], &t->arena, err));
        FX_TRY(fx_pipeline_check_globs(&trial.pipeline, t->whole.model, err));
        if (t->tuning->encrypts && !trial.pipeline.steps[0].stage->codec)
            continue;
        FX_TRY(assess(t, &trial, err));
        add_candidate(t->tuning, &trial);
    }
    return FX_OK;
}

/* The rungs that are left, and the trials that ruled out the others. */
typedef struct {
    int low, high;
    fx_trial below, above; /* Of no size until there is one. */
} bracket;

static void narrow(bracket *left, const fx_tuning *tuning, const fx_trial *trial)
{
    bool goes_down = seeks_smallest(tuning) ? trial->snr >= tuning->min_snr
                                            : (double)trial->size > tuning->max_size;
    int rung = (int)lround(rung_at(bits_of(trial)));
    if (goes_down && rung <= left->high) {
        left->high = rung - 1;
        left->above = *trial;
    } else if (!goes_down && rung >= left->low) {
        left->low = rung + 1;
        left->below = *trial;
    }
}

static double excess_of(const fx_tuning *tuning, const fx_trial *trial)
{
    return seeks_smallest(tuning) ? trial->snr - tuning->min_snr
                                  : (double)trial->size - tuning->max_size;
}

/* Size and SNR rise about in step with the bits. NAN if the trials so far point nowhere. */
static double bits_at_limit(const fx_tuning *tuning, const bracket *left)
{
    static const double db_a_bit = 6.02;
    const fx_trial *below = &left->below, *above = &left->above;
    const fx_trial *from = below->size ? below : above;
    if (!from->size)
        return NAN;
    double slope = seeks_smallest(tuning) ? db_a_bit : (double)from->size / bits_of(from);
    if (below->size && above->size)
        slope = (excess_of(tuning, above) - excess_of(tuning, below)) /
                (bits_of(above) - bits_of(below));
    return isfinite(slope) ? bits_of(from) - excess_of(tuning, from) / slope : NAN;
}

/* A few guesses nearly always do. Bisection bounds the rest. */
static int next_rung(const fx_tuning *tuning, const bracket *left, int trials)
{
    enum { MOST_GUESSES = 4 };
    double bits = trials < MOST_GUESSES ? bits_at_limit(tuning, left) : NAN;
    return isnan(bits) ? (left->low + left->high) / 2
                       : (int)lround(fmax(left->low, fmin(rung_at(bits), left->high)));
}

/* Adds the candidate whose bits just meet the limit. */
static fx_status fit_bits(tuner *t, bool trellis, fx_error *err)
{
    fx_tuning *tuning = t->tuning;
    bracket left = {.low = tuning->base ? LOWEST_RUNG : ONE_BIT_RUNG, .high = HIGHEST_RUNG};
    for (const fx_trial *each = tuning->candidates; each < tuning->candidates + tuning->count;
         each++)
        if (quantizes(each) && has_trellis(each) == trellis)
            narrow(&left, tuning, each);

    for (int trials = 0; left.low <= left.high; trials++) {
        fx_trial trial = {0};
        FX_TRY(try_rung(t, next_rung(tuning, &left, trials), trellis, &trial, err));
        correct(&trial, t->bias);
        narrow(&left, tuning, &trial);
    }
    add_candidate(tuning, seeks_smallest(tuning) ? &left.above : &left.below);
    return FX_OK;
}

static fx_status fit_to_limit(tuner *t, fx_error *err)
{
    if (!has_limit(t->tuning))
        return FX_OK;
    FX_TRY(fit_bits(t, false, err));
    /* A difference has the trellis without asking. */
    return t->tuning->base ? FX_OK : fit_bits(t, true, err);
}

static bool is_better(const fx_tuning *tuning, const fx_trial *a, const fx_trial *b)
{
    bool by_size = seeks_smallest(tuning) ? a->size != b->size : a->snr == b->snr;
    return by_size ? a->size < b->size : a->snr > b->snr;
}

static fx_trial *find_best(fx_tuning *tuning)
{
    fx_trial *best = NULL;
    for (fx_trial *each = tuning->candidates; each < tuning->candidates + tuning->count; each++)
        if (within_limits(tuning, each) && (!best || is_better(tuning, each, best)))
            best = each;
    return best;
}

/* Replaces a candidate's estimate with the truth. Speeds stay as they were, to be comparable. */
static fx_status confirm(tuner *t, fx_trial *trial, fx_error *err)
{
    fx_trial estimate = *trial;
    FX_TRY(measure(t, trial, ON_WHOLE, err));
    if (trial->size == 0) {
        *trial = t->tuning->candidates[--t->tuning->count];
        return FX_OK;
    }
    if (!quantizes(trial))
        return FX_OK;
    double snr = trial->snr - estimate.snr;
    bias more = {isfinite(snr) ? snr : 0, (double)trial->size / (double)estimate.size};
    for (size_t i = 0; i < t->tuning->count; i++)
        correct(&t->tuning->candidates[i], more);
    t->bias = (bias){t->bias.snr + more.snr, t->bias.size * more.size};
    return fit_to_limit(t, err);
}

static int largest_first(const void *left, const void *right)
{
    const fx_trial *a = left, *b = right;
    return a->size != b->size
               ? (a->size < b->size) - (a->size > b->size)
               : strcmp(fx_pipeline_spec(&a->pipeline).text, fx_pipeline_spec(&b->pipeline).text);
}

static fx_status tune(tuner *t, fx_error *err)
{
    fx_tuning *tuning = t->tuning;
    FX_TRY(fx_sample_take(&t->sample, t->whole.model, t->whole.base, t->ctx, err));
    FX_TRY(tuning->base ? try_specs(t, specs_for_updates, FX_COUNT(specs_for_updates), err)
                        : try_specs(t, specs, FX_COUNT(specs), err));
    FX_TRY(fit_to_limit(t, err));
    for (fx_trial *best; (best = find_best(tuning)) && best->estimated;)
        FX_TRY(confirm(t, best, err));
    qsort(tuning->candidates, tuning->count, sizeof *tuning->candidates, largest_first);
    tuning->best = find_best(tuning);
    fx_step *added;
    for (size_t i = 0; tuning->encrypts && i < tuning->count; i++)
        FX_TRY(fx_pipeline_add(&tuning->candidates[i].pipeline, "encrypted", &added, err));
    return FX_OK;
}

fx_status fx_tune(fx_tuning *tuning, const fx_model *model, const fx_context *ctx, fx_error *err)
{
    if (model->count == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "check the input", "'%s' has no tensors",
                                 model->path);
    if (tuning->base)
        FX_TRY(fx_check_related(model, tuning->base, err));
    tuner t = {.tuning = tuning,
               .bias.size = 1,
               .whole = {.model = model, .base = tuning->base},
               .ctx = ctx};
    fx_status st = tune(&t, err);
    fx_sample_release(&t.sample);
    fx_arena_release(&t.arena);
    return st;
}

bool fx_tuning_is_efficient(const fx_tuning *tuning, const fx_trial *trial)
{
    for (const fx_trial *other = tuning->candidates; other < tuning->candidates + tuning->count;
         other++)
        if (other->size <= trial->size && other->snr >= trial->snr &&
            (other->size < trial->size || other->snr > trial->snr))
            return false;
    return true;
}
