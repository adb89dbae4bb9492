/* Reads through to a model's namesakes. A tensor's `detail` is its namesake, or NULL. */
#include "core/model/counterpart.h"

#include "core/model/cast.h"

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    fx_reader *source = reader->source;
    const fx_tensor *tensor = reader->tensor;
    if (!source) {
        memset(values, 0, fx_chunk_size(tensor, chunk));
        return FX_OK;
    }
    if (source->tensor->dtype == tensor->dtype)
        return fx_reader_read(source, chunk, values, scratch, err);

    void *original = fx_scratch_push(scratch, fx_chunk_size(source->tensor, chunk));
    if (!original)
        return fx_out_of_memory(err);
    FX_TRY(fx_reader_read(source, chunk, original, scratch, err));
    fx_cast(values, tensor->dtype, original, source->tensor->dtype, fx_chunk_values(tensor, chunk));
    return FX_OK;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    reader->read = read_chunk;
    if (!fx_counterpart_exists(reader->tensor))
        return FX_OK;
    return fx_reader_open_source(reader, &reader->source, reader->model->state,
                                 reader->tensor->detail, err);
}

static const fx_model_class counterpart_class = {.open = open_reader, .is_derived = true};

static bool can_stand_for(const fx_tensor *found, const fx_tensor *wanted)
{
    bool both_floats = fx_dtype_is_float(found->dtype) && fx_dtype_is_float(wanted->dtype);
    return fx_tensor_same_shape(found, wanted) &&
           (found->dtype == wanted->dtype ||
            (both_floats && fx_cast_exists(found->dtype, wanted->dtype)));
}

fx_status fx_counterpart_new(fx_model **counterpart, const fx_model *like, const fx_model *source,
                             fx_error *err)
{
    FX_TRY(fx_model_new(counterpart, source->path, err));
    fx_model *model = *counterpart;
    model->class = &counterpart_class;
    model->state = (void *)source;
    model->tensors = FX_NEW(&model->arena, fx_tensor, like->count);
    if (!model->tensors)
        return fx_out_of_memory(err);
    for (; model->count < like->count; model->count++) {
        fx_tensor *tensor = &model->tensors[model->count];
        *tensor = like->tensors[model->count];
        const fx_tensor *found = fx_model_find(source, tensor->name);
        tensor->detail = found && can_stand_for(found, tensor) ? found : NULL;
    }
    return FX_OK;
}

bool fx_counterpart_is_whole(const fx_model *counterpart)
{
    size_t shown = 0;
    for (size_t i = 0; i < counterpart->count; i++) {
        const fx_tensor *namesake = counterpart->tensors[i].detail;
        shown += namesake && namesake->dtype == counterpart->tensors[i].dtype;
    }
    return shown == ((const fx_model *)counterpart->state)->count;
}
