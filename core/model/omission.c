/* Notes and reports the parts of a model that cannot be read. */
#include "core/model/omission.h"

#include "core/base/limits.h"

fx_status fx_model_omit(fx_model *model, fx_omission omission, fx_error *err)
{
    if (model->omission_count == FX_MAX_TENSORS)
        return fx_reject(err, "it has more than the limit of %d tensors", FX_MAX_TENSORS);
    FX_TRY(fx_tensor_check_name(omission.name, err));
    fx_omission copy = {fx_arena_strdup(&model->arena, omission.name),
                        fx_arena_strdup(&model->arena, omission.cause),
                        fx_arena_strdup(&model->arena, omission.remedy)};
    fx_omission *grown =
        fx_arena_grow(&model->arena, model->omissions, model->omission_count, sizeof copy);
    if (!grown || !copy.name || !copy.cause || !copy.remedy)
        return fx_out_of_memory(err);
    model->omissions = grown;
    model->omissions[model->omission_count++] = copy;
    return FX_OK;
}

fx_status fx_omission_refuse(const fx_omission *omission, fx_error *err)
{
    fx_error_set(err, "'%.200s' would be lost: %s", omission->name, omission->cause);
    fx_error_hint(err, "%s; or leave it out with '%s model save' and %s", omission->remedy,
                  fx_program(), fx_option("exclude"));
    return FX_ERR_DATA;
}

void fx_model_warn_of_omissions(const fx_model *model, const fx_context *ctx)
{
    for (size_t i = 0; i < model->omission_count; i++)
        fx_warn(ctx, "'%s': '%.200s' cannot be read, and is left out: %s", model->path,
                model->omissions[i].name, model->omissions[i].cause);
}
