/* Refuses a round whose sites differ in a tensor that is no quantity. */
#include "pipelines/rounds/agree/codes.h"

/* Training leaves fractions, so whole numbers among trained weights were integers once: OpenFL
 * casts them to float32. A lone number is rather a count of steps, which an average does no harm.
 */
static bool was_cast_to_float(const fx_updates *updates, size_t position)
{
    const fx_tensor *tensor = &updates->model->tensors[position];
    return tensor->role == FX_ROLE_WEIGHT && tensor->count > 1 &&
           !fx_updates_is_weight(updates, position);
}

static fx_status refuse(const fx_tensor *tensor, const fx_model *site, const fx_model *other,
                        fx_error *err)
{
    const char *role = fx_option("role"), *exclude = fx_option("exclude");
    fx_role as_quantity = !fx_tensor_holds_integers(tensor) ? FX_ROLE_WEIGHT
                          : tensor->count == 1              ? FX_ROLE_COUNTER
                                                            : FX_ROLE_STATISTIC;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("have the sites send unpacked weights, or leave it out with %s; if it is a "
                "quantity, say so with %s '%s=%s'",
                exclude, role, tensor->name, fx_role_name(as_quantity)),
        "tensor '%s' differs between '%s' and '%s', and has no average: it %s, as packed codes, "
        "indices and masks %s",
        tensor->name, site->path, other->path,
        tensor->role == FX_ROLE_OPAQUE ? "is opaque" : "has only whole numbers",
        tensor->role == FX_ROLE_OPAQUE ? "are" : "do");
}

fx_status fx_codes_check(const fx_updates *updates, const fx_aggregation *of, fx_error *err)
{
    bool is_trained = fx_updates_has_weights(updates);
    for (size_t t = 0; t < updates->model->count; t++) {
        const fx_tensor *tensor = &updates->model->tensors[t];
        if (tensor->role != FX_ROLE_OPAQUE && !(is_trained && was_cast_to_float(updates, t)))
            continue;
        for (uint64_t i = 0; i < fx_tensor_chunks(tensor); i++) {
            size_t dissenter = updates->chunks[t][i].dissenter;
            if (dissenter)
                return refuse(tensor, of->sites[0], of->sites[dissenter], err);
        }
    }
    return FX_OK;
}
