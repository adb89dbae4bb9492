/* Mirrors OpenFL's split_tensor_dict_for_holdouts. */
#include "plans/holdout.h"

/* More names than this would crowd the rest out of the message. */
enum { MAX_NAMED = 3 };

static fx_holdout holdout_of(const fx_node *split, const fx_tensor *tensor)
{
    bool is_real_number = tensor->dtype != FX_BOOL && !fx_dtype_is_complex(tensor->dtype);
    if (!is_real_number && !fx_node_get(split, "keep_types"))
        return FX_HOLDOUT_BY_DTYPE;
    const fx_node *names = fx_node_get(split, "holdout_tensor_names");
    for (size_t i = 0; fx_node_is(names, FX_NODE_LIST) && i < names->count; i++)
        if (fx_streq(names->entries[i].value->text, tensor->name))
            return FX_HOLDOUT_BY_NAME;
    return FX_HOLDOUT_NONE;
}

fx_holdout fx_find_holdouts(const fx_plan *plan, const fx_model *model, const char *path,
                            fx_error *problem)
{
    if (fx_plan_has_fx_classes(plan))
        return FX_HOLDOUT_NONE;
    const fx_node *split = fx_plan_setting(plan, "task_runner", "tensor_dict_split_fn_kwargs");
    fx_holdout surest = FX_HOLDOUT_NONE;
    fx_line names = {""};
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++) {
        const fx_tensor *tensor = &model->tensors[i];
        fx_holdout why = holdout_of(split, tensor);
        if (why == FX_HOLDOUT_NONE)
            continue;
        if (why > surest)
            surest = why;
        if (++count <= MAX_NAMED)
            fx_line_add(&names, ", ", "'%s' (%s)", tensor->name,
                        why == FX_HOLDOUT_BY_NAME ? "held out by the plan"
                                                  : fx_dtype_name(tensor->dtype));
    }
    if (count == 0)
        return FX_HOLDOUT_NONE;
    if (count > MAX_NAMED)
        fx_line_add(&names, " ", "and %zu more", count - MAX_NAMED);
    fx_error_set(problem,
                 "OpenFL will never save a trained model: the init file '%s' holds %s, which "
                 "sites never send",
                 path, names.text);
    fx_error_hint(
        problem, "pack it again with %s for each such tensor; every site then keeps its own values",
        fx_option("exclude"));
    return surest;
}
