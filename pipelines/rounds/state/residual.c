/* Feeds each chunk's loss to the state's packer. */
#include "pipelines/rounds/state/residual.h"

fx_status fx_residual_index(fx_model **index, const fx_model *model, fx_error *err)
{
    FX_TRY(fx_model_new(index, model->path, err)); /* No view: a residual has no ties. */
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++)
        if (fx_dtype_is_float(t->dtype))
            FX_TRY(fx_model_add(
                *index, &(fx_tensor){t->name, FX_F32, t->rank, t->shape, .offset = 0}, err));
    return FX_OK;
}

fx_status fx_residual_begin(fx_residual *residual, const fx_model *model, const fx_state *last,
                            fx_state_target *target, const fx_context *ctx, fx_error *err)
{
    FX_TRY(fx_residual_index(&residual->index, model, err));
    FX_TRY(fx_state_check_part(last->after[FX_PART_RESIDUAL], model, err));
    FX_TRY(fx_state_follow(&residual->next, last, ctx, err));
    residual->next.after[FX_PART_RESIDUAL] = residual->index;
    return fx_state_writer_init(&residual->writer, &residual->next, target, ctx, err);
}

static fx_status keep_loss(void *packer, const fx_packed_chunk *packed, fx_error *err)
{
    if (!fx_dtype_is_float(packed->chunk->tensor->dtype))
        return FX_OK;
    fx_status st = fx_packer_feed(packer, packed->lost, err);
    return fx_wrap(err, st, "cannot write the residual");
}

void fx_residual_attach(fx_residual *residual, fx_pack_options *options)
{
    options->keeps_loss = true;
    options->residual = residual->next.before[FX_PART_RESIDUAL];
    options->on_chunk = keep_loss;
    options->user = residual->writer.packer;
}

void fx_residual_release(fx_residual *residual)
{
    fx_state_writer_release(&residual->writer);
    fx_model_free(residual->index);
}
