/* Warns of weights that do not count, and of averaged LoRA factors. */
#include "pipelines/rounds/screen/caveats.h"

/* As PEFT, diffusers and Keras name them. */
static const char *const lora_factors[][2] = {
    {"lora_A", "lora_B"},     {"lora_embedding_A", "lora_embedding_B"}, {"lora_down", "lora_up"},
    {"lora.down", "lora.up"}, {"lora_kernel_a", "lora_kernel_b"},
};

/* A tensor with `part` in its name, in which some site has an update. */
static const char *find_trained(const fx_updates *updates, const char *part)
{
    for (size_t t = 0; t < updates->model->count; t++) {
        const char *name = updates->model->tensors[t].name;
        for (size_t site = 0; strstr(name, part) && site < updates->sites; site++)
            if (fx_updates_squares(updates, t, site) > 0)
                return name;
    }
    return NULL;
}

/* With one factor frozen the product is linear in the other, and the average is exact. */
static void warn_of_lora(const fx_updates *updates, const fx_context *ctx)
{
    for (size_t i = 0; i < FX_COUNT(lora_factors); i++) {
        const char *first = find_trained(updates, lora_factors[i][0]);
        const char *second = find_trained(updates, lora_factors[i][1]);
        if (!first || !second)
            continue;
        fx_warn(ctx,
                "'%s' and '%s' look like LoRA's factors, and averaging the two is not averaging "
                "their product; for that, merge each site's adapter first, or freeze one factor",
                first, second);
        return;
    }
}

static void warn_of_weights(const fx_aggregation *of, const fx_context *ctx)
{
    bool differ = false;
    for (size_t i = 1; i < of->count; i++)
        differ |= of->weights[i] != of->weights[0];
    if (differ && !of->method->uses_weights)
        fx_warn(ctx, "%s counts every site alike: the weights only add up", of->method->name);
}

void fx_warn_of_caveats(const fx_updates *updates, const fx_aggregation *of, const fx_context *ctx)
{
    warn_of_weights(of, ctx);
    if (of->count > 1)
        warn_of_lora(updates, ctx);
}
