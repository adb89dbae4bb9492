/* Recognises OpenFL's layouts. */
#include "pipelines/openfl/layout.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

/* OpenFL's pipelines put nothing here, so a flag has some custom pipeline's meaning. */
static bool has_flags(const fx_record *record)
{
    for (size_t i = 0; i < record->metadata_count; i++)
        if (record->metadata[i].bool_count)
            return true;
    return false;
}

fx_status fx_layout_recognise(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                              fx_error *err)
{
    for (const fx_stage *const *stage = fx_stages; *stage && !has_flags(record); stage++) {
        const fx_layout *layout = (*stage)->layout;
        if (record->unread_pairs && *stage != &fx_stage_random_shift)
            continue;
        if (layout && layout->entries == record->metadata_count && layout->matches(record)) {
            *step = fx_step_of(*stage);
            return layout->check(record, tensor, step, err);
        }
    }
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "only the Python class that packed it can unpack it: use OpenFL, in "
                             "the workspace that has that class",
                             "its metadata fits no pipeline of OpenFL or fx, so a custom pipeline "
                             "packed it");
}

fx_status fx_layout_check_plain(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                                fx_error *err)
{
    (void)step;
    if (record->size == fx_tensor_size(tensor))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, FX_DAMAGED_OR_CUSTOM,
                             "it has %" PRIu64 " bytes of data, but its shape %s needs %" PRIu64,
                             record->size, fx_tensor_shape_label(tensor).text,
                             fx_tensor_size(tensor));
}

fx_status fx_layout_require_finite(const fx_step *step, const float *values, size_t count,
                                   fx_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return fx_fail_with_hint(err, FX_ERR_DATA,
                                     "'quantize' and 'zstd' keep NaN and infinities exact",
                                     "value %zu is %s, which '%s' cannot store", i,
                                     isnan(values[i]) ? "NaN" : "infinite", step->stage->name);
    return FX_OK;
}

uint32_t fx_layout_seed(double seed, const float *values, size_t count)
{
    return (uint32_t)XXH3_64bits_withSeed(values, count * sizeof *values, (uint64_t)seed);
}
