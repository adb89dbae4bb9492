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

static int rung_of(const fx_trial *trial)
{
    double bits = fx_pipeline_value(&trial->pipeline, "bits")->number;
    return (int)lround(bits < 1 ? bits * 100 : ONE_BIT_RUNG + (bits - 1) * 10);
}

static bool quantizes(const fx_trial *trial)
{
    return trial->pipeline.steps[0].stage == &fx_stage_quantize;
}

typedef struct {
    fx_tuning *tuning;
    fx_sample whole, sample;
    const fx_context *ctx;
    fx_arena arena;
} tuner;

static bool seeks_smallest(const fx_tuning *tuning)
{
    return isfinite(tuning->min_snr);
}

static bool within_limits(const fx_tuning *tuning, const fx_trial *trial)
{
    /* A lossy pipeline can be exact on what it packed before, and will not be on the next model. */
    if (!isfinite(tuning->min_snr) && !isfinite(tuning->max_size))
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

/* A newer estimate replaces an older one, but never the truth. */
static void add_candidate(fx_tuning *tuning, const fx_trial *trial)
{
    if (!trial->size)
        return;
    for (fx_trial *each = tuning->candidates; each < tuning->candidates + tuning->count; each++) {
        if (fx_streq(fx_pipeline_spec(&each->pipeline).text,
                     fx_pipeline_spec(&trial->pipeline).text)) {
            if (each->estimated)
                *each = *trial;
            return;
        }
    }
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

typedef struct {
    int low, high;
} rungs;

/* Drops the rungs that this trial rules out, and returns whether it meets the limit. */
static bool narrow(rungs *left, const fx_tuning *tuning, const fx_trial *trial)
{
    bool meets = seeks_smallest(tuning) ? trial->snr >= tuning->min_snr
                                        : (double)trial->size <= tuning->max_size;
    int rung = rung_of(trial);
    bool goes_down = meets == seeks_smallest(tuning);
    if (goes_down && rung <= left->high)
        left->high = rung - 1;
    if (!goes_down && rung >= left->low)
        left->low = rung + 1;
    return meets;
}

/* Bisects for the bits that just meet the limit, after allowing for how the sample has misled. */
static fx_status fit_bits(tuner *t, bool trellis, double snr_bias, double size_bias, fx_error *err)
{
    fx_tuning *tuning = t->tuning;
    rungs left = {tuning->base ? LOWEST_RUNG : ONE_BIT_RUNG, HIGHEST_RUNG};
    for (size_t i = 0; tuning->base && i < tuning->count; i++)
        if (quantizes(&tuning->candidates[i]))
            narrow(&left, tuning, &tuning->candidates[i]);

    fx_trial trial = {0}, fitted = {0};
    while (left.low <= left.high) {
        FX_TRY(try_rung(t, (left.low + left.high) / 2, trellis, &trial, err));
        trial.snr += snr_bias;
        trial.size = (uint64_t)((double)trial.size * size_bias);
        if (narrow(&left, tuning, &trial))
            fitted = trial;
    }
    add_candidate(tuning, &fitted);
    return FX_OK;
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
    /* The sample shares its bits out differently, and so can mislead in either direction. */
    double snr_bias = trial->snr - estimate.snr;
    return fit_bits(t, fx_pipeline_value(&trial->pipeline, "trellis")->number != 0,
                    isfinite(snr_bias) ? snr_bias : 0, (double)trial->size / (double)estimate.size,
                    err);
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
    if (isfinite(tuning->min_snr) || isfinite(tuning->max_size)) {
        FX_TRY(fit_bits(t, false, 0, 1, err));
        if (!tuning->base) /* A difference has the trellis without asking. */
            FX_TRY(fit_bits(t, true, 0, 1, err));
    }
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
    tuner t = {.tuning = tuning, .whole = {.model = model, .base = tuning->base}, .ctx = ctx};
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
