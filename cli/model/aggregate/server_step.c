/* Reads the optimizer's options, and takes its step. */
#include "cli/model/aggregate/server_step.h"

#include <inttypes.h>
#include <math.h>

#include "cli/input/input.h"
#include "core/base/path.h"
#include "core/model/view.h"
#include "pipelines/pbuf/difference.h"

static const char *optimizer_name(size_t index)
{
    return fx_optimizers[index].name;
}

const cli_option opt_optimizer = {"optimizer", 0, "NAME", "step from --base with %s",
                                  .choice_at = optimizer_name};
const cli_option opt_server_lr = {"server-lr", 0, "X",
                                  .help = "its learning rate (default: 1 for sgd, else 0.01)"};
const cli_option opt_momentum = {"momentum", 0, "X", .help = "sgd: the momentum (default: 0)"};
const cli_option opt_beta1 = {"beta1", 0, "X",
                              .help = "the first moment's decay (default: 0.9, for adagrad 0)"};
const cli_option opt_beta2 = {"beta2", 0, "X",
                              .help = "adam, yogi: the second moment's decay (default: 0.99)"};
const cli_option opt_tau = {"tau", 0, "X",
                            .help = "added to the second moment's root (default: 0.001)"};
const cli_option opt_state = {"state", 0, "FILE",
                              .help = "keeps the optimizer's moments from round to round"};

static fx_status parse_setting(const cli_args *args, const cli_option *option,
                               const fx_optimizer *optimizer, double *value, fx_error *err)
{
    if (!cli_has(args, option))
        return FX_OK;
    if (isnan(*value))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "leave it out, or choose another --optimizer",
                                 "%s has no --%s", optimizer->name, option->name);
    FX_TRY(cli_number(args, option, -INFINITY, INFINITY, value, err));
    bool is_decay = option != &opt_server_lr && option != &opt_tau;
    if (is_decay ? *value >= 0 && *value < 1 : *value > 0)
        return FX_OK;
    return fx_fail(err, FX_ERR_USAGE, "--%s must be %s, not %g", option->name,
                   is_decay ? "at least 0 and under 1" : "more than 0", *value);
}

static fx_status refuse_settings(const cli_args *args, fx_error *err)
{
    static const cli_option *const options[] = {CLI_SERVER_STEP_OPTIONS, NULL};
    for (const cli_option *const *option = options; *option; option++)
        if (cli_has(args, *option))
            return fx_fail_with_hint(err, FX_ERR_USAGE, "choose one with --optimizer",
                                     "--%s is for an optimizer", (*option)->name);
    return FX_OK;
}

fx_status cli_server_step_parse(cli_server_step *step, const cli_args *args, fx_error *err)
{
    if (!cli_has(args, &opt_optimizer))
        return refuse_settings(args, err);
    size_t row = 0;
    FX_TRY(cli_choice(args, &opt_optimizer, &row, err));
    const fx_optimizer *optimizer = step->request.optimizer = &fx_optimizers[row];
    fx_step_settings *settings = &step->request.settings;
    *settings = optimizer->defaults;
    FX_TRY(parse_setting(args, &opt_server_lr, optimizer, &settings->rate, err));
    FX_TRY(parse_setting(args, &opt_momentum, optimizer, &settings->momentum, err));
    FX_TRY(parse_setting(args, &opt_beta1, optimizer, &settings->beta1, err));
    FX_TRY(parse_setting(args, &opt_beta2, optimizer, &settings->beta2, err));
    FX_TRY(parse_setting(args, &opt_tau, optimizer, &settings->tau, err));
    if (!cli_has(args, &opt_base))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give that model with --base",
                                 "--optimizer needs the model that the round started from");

    step->file.path = cli_value(args, &opt_state);
    if (!step->file.path && fx_optimizer_remembers(optimizer, settings))
        cli_log(CLI_WARNING,
                "%s starts from moments of zero and keeps none; give --state FILE to carry them "
                "from round to round",
                optimizer->name);
    return FX_OK;
}

/* Once the output has replaced the base, only the sites show that a command is being repeated. */
static fx_status sum_up_sites(const fx_aggregation *of, uint64_t *sum, const fx_context *ctx,
                              fx_error *err)
{
    for (size_t i = 0; i < of->count; i++) {
        uint64_t checksum;
        FX_TRY(fx_checksum_of(fx_view_base(of->sites[i]), &checksum, ctx, err));
        *sum += checksum;
    }
    return FX_OK;
}

static fx_status resume(cli_server_step *step, cli_session *session, const fx_aggregation *of,
                        cli_output *output, fx_error *err)
{
    fx_optimizer_state *state = &step->state;
    FX_TRY(cli_companion_open(&step->file, session, output, err));
    state->old = step->file.old;
    state->stored = of->has_dtype ? of->dtype : FX_F64;
    state->base_file = fx_view_base(of->base);
    if (output->format == &fx_format_pbuf) {
        state->record.round = step->request.aggregate->round;
        state->record.is_lossy = fx_pipeline_is_lossy(&output->pipeline);
    }
    if (fx_path_same_file(output->path, state->base_file->path))
        FX_TRY(sum_up_sites(of, &state->record.sites, &session->ctx, err));
    return fx_optimizer_state_resume(state, &step->request, &session->ctx, err);
}

static bool steps_any(const fx_server_step *step)
{
    for (size_t t = 0; t < step->model->count; t++)
        if (step->is_stepped[t])
            return true;
    return false;
}

fx_status cli_server_step_take(cli_server_step *step, cli_session *session,
                               const fx_aggregation *of, fx_model **model, cli_output *output,
                               fx_error *err)
{
    cli_companion *file = &step->file;
    if (!step->request.optimizer)
        return FX_OK;
    step->request.aggregate = *model;
    step->request.base = of->base;
    if (file->path)
        FX_TRY(resume(step, session, of, output, err));
    FX_TRY(fx_server_step_init(&step->step, &step->request, &session->ctx, err));
    if (!steps_any(&step->step))
        cli_log(CLI_WARNING,
                "the sites have only whole numbers and statistics, so %s has no weight to step",
                step->request.optimizer->name);
    *model = step->step.model;
    if (!file->path)
        return FX_OK;
    fx_pack_options packing = {.pipeline = &file->pipeline, .audience = &file->audience};
    fx_status st = fx_optimizer_state_write(&step->state, &step->request, &step->step, file->out,
                                            packing, &session->ctx, err);
    return st == FX_ERR_IO ? fx_wrap(err, st, "cannot write '%s'", file->path) : st;
}

void cli_server_step_print(const cli_server_step *step)
{
    if (!step->request.optimizer)
        return;
    printf("Optimizer: %s at a rate of %s", step->request.optimizer->name,
           fx_format_number(step->request.settings.rate).text);
    if (step->file.path)
        printf(", step %" PRIu32 "%s, kept in %s", step->state.record.number,
               step->state.is_repeat ? " again" : "", cli_safe(step->file.path));
    putchar('\n');
}

void cli_server_step_release(cli_server_step *step)
{
    fx_server_step_release(&step->step);
    fx_optimizer_state_release(&step->state);
    cli_companion_release(&step->file);
}
