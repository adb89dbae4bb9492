/* Warns of an update lost to rounding, and of averaged LoRA factors. */
#include "cli/model/aggregate/caveats.h"

/* Below this share of the update, rounding is less than the noise of training. */
static const double tolerable_rounding = 0.1;

static void warn_of_rounding(const fx_updates *updates, const fx_aggregation *of)
{
    double share = fx_updates_rounding_share(updates);
    if (share > tolerable_rounding)
        cli_log(CLI_WARNING,
                "the result's dtype rounds away much of the update: the error is %.0f%% of %s; "
                "--dtype float32 keeps it",
                100 * share, of->base ? "its size" : "the sites' distance from the result");
}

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
static void warn_of_lora(const fx_updates *updates)
{
    for (size_t i = 0; i < FX_COUNT(lora_factors); i++) {
        const char *first = find_trained(updates, lora_factors[i][0]);
        const char *second = find_trained(updates, lora_factors[i][1]);
        if (!first || !second)
            continue;
        cli_log(CLI_WARNING,
                "'%s' and '%s' look like LoRA's factors, and averaging the two is not averaging "
                "their product; for that, merge each site's adapter first, or freeze one factor",
                first, second);
        return;
    }
}

fx_status cli_warn_of_caveats(cli_session *session, fx_model *aggregate, const fx_aggregation *of,
                              fx_error *err)
{
    const fx_updates *updates;
    FX_TRY(fx_aggregate_updates(aggregate, &updates, &session->ctx, err));
    warn_of_rounding(updates, of);
    if (of->count > 1)
        warn_of_lora(updates);
    return FX_OK;
}
