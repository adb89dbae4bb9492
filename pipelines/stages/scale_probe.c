/* Fits scales to the first chunk of each of a model's largest tensors. */
#include "pipelines/stages/scale_probe.h"

#include "pipelines/coding/delicate.h"
#include "pipelines/coding/scales.h"
#include "pipelines/coding/update.h"

/* More than one block of a transformer has, and a trifle to read. */
enum { PROBES = 8 };

static double saved_on(const fx_update *chunk, const fx_tensor *tensor, double bits,
                       fx_scratch *scratch)
{
    const float *floats = fx_as_floats(chunk->values, chunk->dtype, chunk->count, scratch);
    if (!floats || fx_needs_relative_precision(floats, chunk->count))
        return 0;
    floats = fx_update_floats(chunk, floats, false, scratch);
    fx_scales scales;
    if (!floats || !fx_scales_init(&scales, chunk->count, fx_row_length(tensor), 0, scratch))
        return 0;
    fx_scales_fit(&scales, floats, 0, bits);
    return scales.saved_bits / (double)chunk->count;
}

static double probe(const fx_model *model, const fx_tensor *tensor, double bits,
                    fx_scratch *scratch)
{
    void *values = fx_scratch_push(scratch, fx_chunk_size(tensor, 0));
    fx_update chunk = {tensor->dtype, fx_chunk_values(tensor, 0), .values = values};
    fx_error ignored = {0};
    bool was_read =
        values && fx_model_read_first_chunk(model, tensor, values, scratch, &ignored) == FX_OK;
    double saved = was_read ? saved_on(&chunk, tensor, bits, scratch) : 0;
    fx_scratch_rewind_all(scratch);
    return saved;
}

/* Of equals, the earlier stays ahead. */
static void rank_by_size(const fx_tensor *largest[static PROBES], const fx_tensor *tensor)
{
    size_t place = PROBES;
    for (; place && (!largest[place - 1] || largest[place - 1]->count < tensor->count); place--)
        if (place < PROBES)
            largest[place] = largest[place - 1];
    if (place < PROBES)
        largest[place] = tensor;
}

double fx_probe_scales(const fx_model *model, const fx_step *step, fx_tensor_filter *stays_exact,
                       double bits)
{
    const fx_tensor *largest[PROBES] = {0};
    for (size_t i = 0; i < model->count; i++)
        if (!stays_exact(step, &model->tensors[i]))
            rank_by_size(largest, &model->tensors[i]);

    fx_scratch scratch = {0};
    double saved = 0, values = 0;
    for (size_t i = 0; i < PROBES && largest[i]; i++) {
        saved += probe(model, largest[i], bits, &scratch) * (double)largest[i]->count;
        values += (double)largest[i]->count;
    }
    fx_scratch_release(&scratch);
    return values > 0 ? saved / values : 0;
}
