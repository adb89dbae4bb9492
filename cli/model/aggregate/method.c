/* Reads the weights, the method and its settings. */
#include "cli/model/aggregate/method.h"

#include <math.h>

#include "cli/input/input.h"
#include "cli/output/editing.h"
#include "pipelines/rounds/combine/method.h"

static const double default_trim = 0.2;

static const char *method_name(size_t index)
{
    return fx_methods[index].name;
}

const cli_option opt_weights = {"weights", 'w', "W1,W2,...",
                                .help = "each site's weight, such as its samples (default: 1)"};
const cli_option opt_method = {
    "method", 0, "METHOD", "%s", .choice_at = method_name, .default_choice = "weighted-average"};
const cli_option opt_trim = {
    "trim", 0, "SHARE", .help = "trimmed-mean: the share of sites cut at each end (default: 0.2)"};
const cli_option opt_clip = {"clip", 0, "NORM",
                             .help = "scale each site's update from --base down to this norm"};

static fx_status parse_weights(cli_session *session, double *weights, double *total, fx_error *err)
{
    const char *given = cli_value(&session->args, &opt_weights);
    cli_list sites = session->args.operands;
    char *rest = fx_arena_strdup(&session->arena, given ? given : "");
    if (!rest)
        return fx_out_of_memory(err);
    size_t count = 1;
    for (const char *comma = rest; (comma = strchr(comma, ',')); comma++)
        count++;
    if (given && count != sites.count)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give one weight for each, in their order",
                                 "--weights has %zu weight%s, for %zu model%s", count,
                                 fx_plural(count), sites.count, fx_plural(sites.count));
    *total = 0;
    for (size_t i = 0; i < sites.count; i++) {
        const char *text = given ? strsep(&rest, ",") : "1";
        if (!fx_parse_number(text + strspn(text, " "), &weights[i]) || weights[i] < 0)
            return fx_fail_with_hint(err, FX_ERR_USAGE, "a weight is a number, and not negative",
                                     "the weight of '%s' cannot be '%s'", sites.items[i], text);
        *total += weights[i];
    }
    if (!isnormal(*total))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give each site's number of samples",
                                 "the weights add up to %g", *total);
    return FX_OK;
}

static fx_status refuse_trim(fx_error *err)
{
    fx_line takers = {""};
    for (const fx_named_method *row = fx_methods; row->name; row++)
        if (row->method->takes_trim)
            fx_line_add(&takers, " or ", "%s", row->name);
    return fx_fail(err, FX_ERR_USAGE, "--trim is for --method %s", takers.text);
}

static fx_status parse_method(const cli_args *args, fx_aggregation *of, fx_error *err)
{
    size_t row = 0;
    double trim = default_trim;
    FX_TRY(cli_choice(args, &opt_method, &row, err));
    of->method = fx_methods[row].method;
    FX_TRY(cli_number(args, &opt_trim, -INFINITY, INFINITY, &trim, err));
    if (cli_has(args, &opt_trim) && !of->method->takes_trim)
        return refuse_trim(err);
    if (trim < 0 || trim >= 0.5)
        return fx_fail(err, FX_ERR_USAGE, "--trim must be at least 0 and under 0.5, not %g", trim);

    of->trimmed = of->method->takes_trim ? (size_t)(trim * (double)of->count) : 0;
    if (of->method->takes_trim && trim > 0 && of->trimmed == 0)
        cli_log(CLI_WARNING,
                "%g of %zu sites is less than one, so nothing is trimmed; raise --trim", trim,
                of->count);
    if (cli_has(args, &opt_weights) && !of->method->uses_weights)
        cli_log(CLI_WARNING, "this method counts every site alike: the weights only add up");
    return FX_OK;
}

static fx_status parse_clip(const cli_args *args, fx_aggregation *of, fx_error *err)
{
    if (!cli_has(args, &opt_clip))
        return FX_OK;
    FX_TRY(cli_number(args, &opt_clip, -INFINITY, INFINITY, &of->clip, err));
    if (of->clip <= 0)
        return fx_fail(err, FX_ERR_USAGE, "--clip must be more than 0, not %g", of->clip);
    if (!cli_has(args, &opt_base))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give that model with --base",
                                 "--clip needs the model that the round started from");
    return FX_OK;
}

fx_status cli_parse_aggregation(cli_session *session, fx_aggregation *of, double *total_weight,
                                fx_error *err)
{
    const cli_args *args = &session->args;
    double *weights = FX_NEW(&session->arena, double, args->operands.count);
    if (!weights)
        return fx_out_of_memory(err);
    *of = (fx_aggregation){
        .weights = weights, .count = args->operands.count, .has_dtype = cli_has(args, &opt_dtype)};
    FX_TRY(parse_weights(session, weights, total_weight, err));
    FX_TRY(parse_method(args, of, err));
    FX_TRY(parse_clip(args, of, err));
    return cli_parse_dtype(args, &of->dtype, err);
}
