/* Adds a difference to its base as it is read. A tensor's `detail` is the difference's tensor. */
#include "pipelines/rounds/combine/sum.h"

#include <math.h>

#include "core/model/cast.h"
#include "core/model/metadata.h"

typedef struct {
    const fx_model *base, *update;
} terms;

typedef struct {
    fx_reader reader; /* Its source is the difference. */
    fx_reader *base;
} sum_reader;

/* An infinity in the base stays: a mask's difference from itself is NaN. */
static fx_status read_floats(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                             fx_error *err)
{
    size_t size = fx_chunk_size(reader->tensor, chunk);
    double *sums = values, *update = fx_scratch_push(scratch, size);
    if (!update)
        return fx_out_of_memory(err);
    FX_TRY(fx_reader_read_doubles(((sum_reader *)reader)->base, chunk, sums, scratch, err));
    FX_TRY(fx_reader_read_doubles(reader->source, chunk, update, scratch, err));
    for (size_t i = 0; i < size / sizeof *sums; i++)
        sums[i] += isinf(sums[i]) ? 0 : update[i];
    return FX_OK;
}

static fx_status refuse_integers(const fx_reader *reader, const char *cause, fx_error *err)
{
    return fx_fail_with_hint(
        err, FX_ERR_DATA, FX_HINT("%s that tensor keeps the base's", fx_option("exclude")),
        "'%s': tensor '%s' is no difference: %s", reader->model->path, reader->tensor->name, cause);
}

/* A value that has not changed keeps its bits, even if a double could not hold it. */
static fx_status read_integers(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                               fx_error *err)
{
    fx_dtype dtype = reader->tensor->dtype;
    size_t count = fx_chunk_values(reader->tensor, chunk), changed = 0, repeated = 0;
    double *update = fx_scratch_push(scratch, count * sizeof *update);
    if (!update)
        return fx_out_of_memory(err);
    FX_TRY(fx_reader_read(((sum_reader *)reader)->base, chunk, values, scratch, err));
    FX_TRY(fx_reader_read_doubles(reader->source, chunk, update, scratch, err));
    for (size_t i = 0; i < count; i++) {
        double start = (double)fx_value_at(values, dtype, i), sum = start + update[i];
        repeated += update[i] == start;
        if (update[i] == 0)
            continue;
        changed++;
        if (!(fabs(start) + fabs(update[i]) < 0x1p53) ||
            !fx_cast((uint8_t *)values + i * fx_dtype_size(dtype), dtype, &sum, FX_F64, 1))
            return refuse_integers(reader, "its sum with the base is out of range", err);
    }
    if (changed && repeated == count && reader->tensor->count > 1)
        return refuse_integers(reader, "it repeats the base's values", err);
    return FX_OK;
}

static void release_reader(fx_reader *reader)
{
    fx_reader_free(((sum_reader *)reader)->base);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const terms *of = reader->model->state;
    reader->read = fx_tensor_holds_integers(reader->tensor) ? read_integers : read_floats;
    reader->release = release_reader;
    FX_TRY(fx_reader_open_source(reader, &reader->source, of->update, reader->tensor->detail, err));
    return fx_reader_open_source(reader, &((sum_reader *)reader)->base, of->base,
                                 fx_model_find(of->base, reader->tensor->name), err);
}

static const fx_model_class sum_class = {
    .reader_size = sizeof(sum_reader), .open = open_reader, .is_derived = true};

fx_status fx_sum_new(fx_model **sum, const fx_model *base, const fx_model *update, fx_error *err)
{
    FX_TRY(fx_model_new(sum, update->path, err));
    fx_model *model = *sum;
    model->class = &sum_class;
    model->state = fx_arena_copy(&model->arena, &(terms){base, update}, sizeof(terms));
    if (!model->state)
        return fx_out_of_memory(err);
    model->has_round = update->has_round;
    model->round = update->round;
    fx_metadata_share(model, update);
    for (const fx_tensor *t = update->tensors; t < update->tensors + update->count; t++) {
        const fx_tensor *start = fx_model_find(base, t->name);
        if (!start || !fx_tensor_same_shape(start, t) ||
            fx_dtype_is_complex(start->dtype) != fx_dtype_is_complex(t->dtype))
            return fx_fail_with_hint(err, FX_ERR_DATA, "give the model that the round started from",
                                     "'%s' has the tensor '%s' %s, and the base '%s' has none "
                                     "like it",
                                     update->path, t->name, fx_tensor_shape_label(t).text,
                                     base->path);
        fx_tensor tensor = *start;
        tensor.detail = t;
        if (!fx_tensor_holds_integers(start))
            tensor.dtype = fx_dtype_is_complex(start->dtype) ? FX_C128 : FX_F64;
        FX_TRY(fx_model_add(model, &tensor, err));
    }
    return fx_model_index_names(model, err);
}

fx_dtype fx_sum_result_dtype(fx_dtype base)
{
    return fx_dtype_is_float(base) && base != FX_F64 ? FX_F32 : base;
}
