/* STCPipeline and SKCPipeline. Both keep the values of largest magnitude and zero the rest. STC
 * then keeps only their signs, and SKC runs k-means. They decode alike. */
#include <math.h>

#include "pipelines/openfl/codebook.h"

enum { P_SPARSITY, N_CLUSTERS };

#define SPARSITY_SETTING                                                                     \
    {                                                                                        \
        "p_sparsity", FX_SETTING_NUMBER, 1e-9, 1, 0.1, .help = "the share of values to keep" \
    }

static const fx_setting stc_settings[] = {
    [P_SPARSITY] = SPARSITY_SETTING,
    [N_CLUSTERS] = {"n_clusters", FX_SETTING_INTEGER, 1, FX_MAX_CLUSTERS, 6,
                    .help = "accepted, and unused"},
    FX_UNUSED_SEED,
};

static const fx_setting skc_settings[] = {
    [P_SPARSITY] = SPARSITY_SETTING,
    [N_CLUSTERS] = FX_CLUSTERS_SETTING,
    FX_UNUSED_SEED,
};

static uint32_t magnitude_of(float value)
{
    return fx_float_bits(value) & INT32_MAX;
}

/* Radix selection: returns the magnitude of rank `*rank` from the top, counting from 1, and leaves
 * in `*rank` how many of just that magnitude are among those. */
static uint32_t select_magnitude(const float *values, size_t count, size_t *rank)
{
    enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };
    uint64_t prefix = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint32_t histogram[DIGITS] = {0}, digit = DIGITS - 1;
        for (size_t i = 0; i < count; i++) {
            uint32_t high = magnitude_of(values[i]) >> shift;
            if (high >> DIGIT_BITS == prefix)
                histogram[high % DIGITS]++;
        }
        for (; digit && histogram[digit] < *rank; digit--)
            *rank -= histogram[digit];
        prefix = prefix << DIGIT_BITS | digit;
    }
    return (uint32_t)prefix;
}

static fx_status keep_largest(const fx_step *step, float *values, size_t count, fx_error *err)
{
    FX_TRY(fx_layout_require_finite(step, values, count, err));
    size_t ties = (size_t)ceil((double)count * step->values[P_SPARSITY].number);
    uint32_t threshold = select_magnitude(values, count, &ties);

    /* As in OpenFL: if any kept value is under this, it is added to them all. */
    const float nudge = 1e-7F;
    bool nudged = false;
    for (size_t i = 0; i < count && !nudged; i++)
        nudged = values[i] < nudge && magnitude_of(values[i]) >= threshold;
    for (size_t i = count; i--;) {
        bool keep = magnitude_of(values[i]) > threshold;
        if (magnitude_of(values[i]) == threshold && ties) {
            keep = true;
            ties--;
        }
        values[i] =
            fx_float_from_bits(fx_float_bits(values[i] + (nudged ? nudge : 0)) & -(uint32_t)keep);
    }
    return FX_OK;
}

static fx_status stc_forward(const fx_step *step, const fx_tensor *tensor, float *values,
                             fx_layout_output *out, const fx_context *ctx, fx_error *err)
{
    FX_TRY(keep_largest(step, values, tensor->count, err));
    /* The mean is over all values, zeros included, as in OpenFL. */
    double sum = 0;
    for (size_t i = 0; i < tensor->count; i++)
        sum += fabsf(values[i]);
    float mean = (float)(sum / (double)FX_MAX(tensor->count, 1));

    const float levels[] = {-mean, 0, mean};
    bool present[FX_COUNT(levels)] = {false};
    for (size_t i = 0; i < tensor->count; i++) {
        int level = mean == 0 ? 1 : 1 + (values[i] > 0) - (values[i] < 0);
        present[level] = true;
        values[i] = levels[level];
    }
    fx_centroids centroids = {0};
    for (size_t level = 0; level < FX_COUNT(levels); level++)
        if (present[level])
            centroids.values[centroids.count++] = levels[level];
    return fx_codebook_write(&centroids, values, tensor->count, &out->metadata[1], out, ctx, err);
}

static fx_status skc_forward(const fx_step *step, const fx_tensor *tensor, float *values,
                             fx_layout_output *out, const fx_context *ctx, fx_error *err)
{
    fx_centroids centroids;
    FX_TRY(keep_largest(step, values, tensor->count, err));
    FX_TRY(
        fx_kmeans(values, tensor->count, (size_t)step->values[N_CLUSTERS].number, &centroids, err));
    return fx_codebook_write(&centroids, values, tensor->count, &out->metadata[1], out, ctx, err);
}

/* STC's codebook has one magnitude, and perhaps zero. */
static bool stc_matches(const fx_record *record)
{
    const fx_metadata *codebook = fx_codebook_of(record);
    float magnitude = 0;
    for (size_t i = 0; i < codebook->pair_count; i++) {
        float next = fabsf(codebook->pairs[i].value);
        if (next != 0 && magnitude != 0 && next != magnitude)
            return false;
        magnitude = fmaxf(magnitude, next);
    }
    return fx_codebook_matches(record);
}

const fx_stage fx_stage_stc = {
    .name = "stc",
    .class_name = "STCPipeline",
    .module = "stc_pipeline",
    .summary = "OpenFL's sparse ternary compression",
    .workspace_settings = "p_sparsity=0.1",
    .lossy = true,
    FX_SETTINGS(stc_settings),
    .layout = &(const fx_layout){.entries = 3,
                                 .matches = stc_matches,
                                 .check = fx_codebook_check,
                                 .open = fx_codebook_open,
                                 .forward = stc_forward},
};

const fx_stage fx_stage_skc = {
    .name = "skc",
    .class_name = "SKCPipeline",
    .module = "skc_pipeline",
    .summary = "OpenFL's sparse k-means codebook",
    .workspace_settings = "p_sparsity=0.1,n_clusters=6",
    .lossy = true,
    FX_SETTINGS(skc_settings),
    .layout = &(const fx_layout){.entries = 3,
                                 .matches = fx_codebook_matches,
                                 .check = fx_codebook_check,
                                 .open = fx_codebook_open,
                                 .forward = skc_forward,
                                 .includes = &fx_stage_stc},
};
