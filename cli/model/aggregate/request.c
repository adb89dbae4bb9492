/* Turns options and operands into a request. The library checks it. */
#include "cli/model/aggregate/request.h"

#include <sys/resource.h>

#include "cli/input/input.h"
#include "cli/output/editing.h"

const cli_option opt_weights = {"weights", 'w', "W1,W2,...",
                                .help = "each site's weight, such as its samples (default: 1)"};
const cli_option opt_method = {
    "method", 0, "METHOD", "%s", .choice_at = fx_method_name, .default_choice = "weighted-average"};
const cli_option opt_optimizer = {"optimizer", 0, "NAME", "step from --base with %s",
                                  .choice_at = fx_optimizer_name};
const cli_option opt_role = {"role", 0, "GLOB=ROLE",
                             "weight, statistic, counter or opaque; may be repeated",
                             .repeats = true};
const cli_option opt_next_round = {
    "round", 0, "N", .help = "the round number to store (default: the sites', plus one)"};

const cli_option opt_trim = {"trim", 0, "SHARE", .setting = "trim"};
const cli_option opt_clip = {"clip", 0, "NORM", .setting = "clip"};
const cli_option opt_server_lr = {"server-lr", 0, "X", .setting = "learning_rate"};
const cli_option opt_momentum = {"momentum", 0, "X", .setting = "momentum"};
const cli_option opt_beta1 = {"beta1", 0, "X", .setting = "beta1"};
const cli_option opt_beta2 = {"beta2", 0, "X", .setting = "beta2"};
const cli_option opt_tau = {"tau", 0, "X", .setting = "tau"};

static fx_status parse_weights(cli_session *session, fx_round_request *request, fx_error *err)
{
    cli_list sites = session->args.operands;
    char *rest = fx_arena_strdup(&session->arena, cli_value(&session->args, &opt_weights));
    double *weights = FX_NEW(&session->arena, double, sites.count);
    if (!rest || !weights)
        return fx_out_of_memory(err);
    size_t count = 1;
    for (const char *comma = rest; (comma = strchr(comma, ',')); comma++)
        count++;
    if (count != sites.count)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give one weight for each, in their order",
                                 "--weights has %zu weight%s, for %zu model%s", count,
                                 fx_plural(count), sites.count, fx_plural(sites.count));
    for (size_t i = 0; rest; i++) {
        const char *text = strsep(&rest, ",");
        if (!fx_parse_number(text + strspn(text, " "), &weights[i]))
            return fx_fail(err, FX_ERR_USAGE, "the weight of '%s' must be a number, not '%s'",
                           sites.items[i], text);
    }
    request->weights = weights;
    return FX_OK;
}

static fx_status parse_strategy(const cli_args *args, fx_strategy *strategy, fx_error *err)
{
    FX_TRY(fx_strategy_choose_method(strategy, cli_value(args, &opt_method), err));
    if (cli_has(args, &opt_optimizer))
        FX_TRY(fx_strategy_choose_optimizer(strategy, cli_value(args, &opt_optimizer), err));
    for (size_t i = 0; i < args->given_count; i++) {
        const cli_option *option = args->given[i].option;
        if (option->setting)
            FX_TRY(fx_strategy_set(strategy, option->setting, cli_value(args, option), option->name,
                                   err));
    }
    return fx_strategy_choose_dtype(strategy, cli_value(args, &opt_dtype), err);
}

fx_status cli_parse_request(cli_session *session, fx_round_request *request, fx_error *err)
{
    const cli_args *args = &session->args;
    double number = 0;
    FX_TRY(cli_integer(args, &opt_next_round, 0, INT32_MAX, &number, err));
    request->count = args->operands.count;
    request->has_number = cli_has(args, &opt_next_round);
    request->number = (int32_t)number;
    request->roles = cli_values(args, &opt_role).items;
    request->role_count = cli_values(args, &opt_role).count;
    if (cli_has(args, &opt_weights))
        FX_TRY(parse_weights(session, request, err));
    return parse_strategy(args, &request->strategy, err);
}

/* Every site's file stays open, and the usual soft limit is 1,024. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

fx_status cli_open_sites(cli_session *session, fx_round_request *request, fx_error *err)
{
    fx_model **views = FX_NEW(&session->arena, fx_model *, request->count + 1);
    if (!views)
        return fx_out_of_memory(err);
    allow_many_files();
    for (size_t i = 0; i < request->count; i++) {
        fx_model *site;
        FX_TRY(cli_open_partial(session, session->args.operands.items[i], &site, err));
        FX_TRY(cli_unlock(session, site, err));
        FX_TRY(cli_view(session, site, &views[i], err));
    }
    const fx_model *base;
    FX_TRY(cli_starting_model(session, &base, err));
    if (base) {
        FX_TRY(cli_unlock(session, base, err)); /* Its values may reach the output. */
        FX_TRY(cli_view(session, base, &views[request->count], err));
        views[request->count]->omission_count = 0; /* It needs only what the sites have. */
    }
    request->sites = (const fx_model *const *)views;
    request->base = views[request->count];
    return cli_select_tensors(session, views, request->count + (base != NULL), err);
}
