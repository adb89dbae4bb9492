/* Passes each read on to the model that the tensor came from. */
#include "core/model/patchwork.h"

#include "core/model/metadata.h"
#include "core/model/view.h"

/* A tensor's `detail`. */
typedef struct {
    const fx_model *model;
    const fx_tensor *tensor;
} patch;

static fx_status read_zeros(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    (void)scratch, (void)err;
    memset(values, 0, fx_chunk_size(reader->tensor, chunk));
    return FX_OK;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const patch *from = reader->tensor->detail;
    reader->read = read_zeros;
    return from->model ? fx_reader_pass_on(reader, from->model, from->tensor, err) : FX_OK;
}

static const fx_model_class patchwork_class = {.open = open_reader, .is_derived = true};

fx_status fx_patchwork_new(fx_model **patchwork, const fx_model *own, fx_error *err)
{
    FX_TRY(fx_model_new(patchwork, own->path, err));
    fx_model *model = *patchwork;
    model->class = &patchwork_class;
    model->state = (void *)own;
    model->format = own->format;
    model->has_round = own->has_round;
    model->round = own->round;
    fx_metadata_share(model, own);
    return FX_OK;
}

fx_status fx_patchwork_add(fx_model *patchwork, const fx_model *source, const fx_tensor *tensor,
                           fx_error *err)
{
    fx_tensor added = *tensor;
    added.detail = fx_arena_copy(&patchwork->arena, &(patch){source, tensor}, sizeof(patch));
    return added.detail ? fx_model_add(patchwork, &added, err) : fx_out_of_memory(err);
}

bool fx_tensor_is_borrowed(const fx_model *model, const fx_tensor *tensor)
{
    fx_view_trace(&model, &tensor);
    return model->class == &patchwork_class &&
           ((const patch *)tensor->detail)->model != model->state;
}

fx_status fx_model_complete(fx_model **completed, const fx_model *part, const fx_model *whole,
                            fx_error *err)
{
    FX_TRY(fx_patchwork_new(completed, part, err));
    for (const fx_tensor *t = whole->tensors; t < whole->tensors + whole->count; t++) {
        const fx_tensor *own = fx_model_find(part, t->name);
        FX_TRY(fx_patchwork_add(*completed, own ? part : whole, own ? own : t, err));
    }
    for (const fx_tensor *t = part->tensors; t < part->tensors + part->count; t++)
        if (!fx_model_find(whole, t->name))
            FX_TRY(fx_patchwork_add(*completed, part, t, err));
    return fx_model_index_names(*completed, err);
}
