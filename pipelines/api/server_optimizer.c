/* An optimizer's settings, with its state in memory. */
#include "pipelines/api/server_optimizer.h"

#include <math.h>
#include <stdlib.h>

fx_status fx_take_field(fx_strategy *strategy, const char *name, double field, fx_error *err)
{
    if (field == 0 && !signbit(field))
        return FX_OK;
    return fx_strategy_set(strategy, name, fx_format_number(field + 0.0).text, name, err);
}

fx_status fx_take_words(fx_strategy *strategy, const char *const *words, fx_error *err)
{
    for (; words && *words; words++) {
        const char *equals = strchr(*words, '=');
        if (!equals)
            return fx_fail(err, FX_ERR_USAGE, "a setting is name=value, not '%s'", *words);
        fx_label name = fx_label_printf("%.*s", (int)(equals - *words), *words);
        FX_TRY(fx_strategy_set(strategy, name.text, equals + 1, name.text, err));
    }
    return FX_OK;
}

static fx_status set_up(fx_server_optimizer *self, const fx_server_optimizer_options *options,
                        size_t options_size, fx_error *err)
{
    static const fx_growing type = FX_GROWING(fx_server_optimizer_options, pipe);
    fx_server_optimizer_options given;
    fx_strategy *strategy = &self->strategy;
    FX_TRY(fx_growing_copy(&given, type, options, options_size, err));
    FX_TRY(fx_strategy_choose_optimizer(strategy, given.name ? given.name : "", err));
    FX_TRY(fx_take_field(strategy, "learning_rate", given.learning_rate, err));
    FX_TRY(fx_take_field(strategy, "momentum", given.momentum, err));
    FX_TRY(fx_take_field(strategy, "beta1", given.beta1, err));
    FX_TRY(fx_take_field(strategy, "beta2", given.beta2, err));
    FX_TRY(fx_take_field(strategy, "tau", given.tau, err));
    FX_TRY(fx_take_words(strategy, given.settings, err));
    if (!given.pipe)
        FX_TRY(fx_pipe_new(&self->own_pipe, "zstd", NULL, err));
    fx_party_init(&self->party, given.pipe ? given.pipe : self->own_pipe,
                  strategy->optimizer->name);
    return FX_OK;
}

fx_status fx_server_optimizer_new_sized(size_t options_size, fx_server_optimizer **optimizer,
                                        const fx_server_optimizer_options *options, fx_error *err)
{
    *optimizer = calloc(1, sizeof **optimizer);
    if (!*optimizer)
        return fx_out_of_memory(err);
    fx_status st = set_up(*optimizer, options, options_size, err);
    if (st != FX_OK) {
        fx_server_optimizer_free(*optimizer);
        *optimizer = NULL;
    }
    return st;
}

fx_status fx_server_optimizer_save(fx_server_optimizer *optimizer, fx_bytes **state, fx_error *err)
{
    return fx_party_save(&optimizer->party, state, err);
}

fx_status fx_server_optimizer_restore(fx_server_optimizer *optimizer, fx_bytes state, fx_error *err)
{
    return fx_party_restore(&optimizer->party, state, err);
}

void fx_server_optimizer_free(fx_server_optimizer *optimizer)
{
    if (optimizer) {
        fx_party_release(&optimizer->party);
        fx_pipe_free(optimizer->own_pipe);
    }
    free(optimizer);
}
