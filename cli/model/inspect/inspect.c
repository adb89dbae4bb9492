/* `fx model inspect`: gathers what was asked for. inspection.h prints it. */
#include "cli/input/input.h"
#include "cli/model/inspect/inspection.h"
#include "cli/model/listing.h"
#include "cli/session/command.h"
#include "cli/term/histogram.h"
#include "core/model/roles.h"
#include "core/model/view.h"
#include "pipelines/pbuf/appendix.h"

#define OPENFL_MESSAGE_LIMIT ((uint64_t)1 << 30)

static const cli_option opt_stats = {
    "stats", .help = "read the values: min, max, mean, deviation, zeros, NaN, and a histogram"};
static const cli_option opt_histogram = {"histogram", 0, "TENSOR",
                                         .help = "draw a large histogram of one tensor"};

static const cli_option opt_brief = {
    "brief", .help = "one line for each file, and which share an architecture"};

static void warn_of_huge_tensors(const fx_model *model)
{
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++)
        if (t->stored_size > OPENFL_MESSAGE_LIMIT)
            cli_log(CLI_WARNING,
                    "'%s': tensor '%s' takes %s, and OpenFL sends no message over 1 GiB",
                    model->path, t->name, cli_size(t->stored_size).text);
}

/* Without `bins`, the model is read only once. */
static fx_status measure(cli_session *session, cli_inspection *inspection, size_t bins,
                         fx_arena *arena, fx_error *err)
{
    const fx_model *model = inspection->shown;
    fx_statistics *each = FX_NEW(arena, fx_statistics, model->count);
    fx_statistics *ranges =
        inspection->folding.count ? FX_NEW(arena, fx_statistics, model->count) : each;
    uint64_t *binned = FX_NEW(arena, uint64_t, model->count * bins);
    if (!each || !ranges || !binned)
        return fx_out_of_memory(err);
    inspection->statistics = each;
    inspection->small_bins = binned;
    FX_TRY(fx_model_statistics(model, each, &session->ctx, err));
    cli_share_ranges(inspection, ranges);
    return bins ? fx_model_histograms(model, ranges, bins, binned, &session->ctx, err) : FX_OK;
}

static fx_status no_such_tensor(const fx_model *model, const char *name, fx_error *err)
{
    fx_suggestion nearest = {.word = name};
    for (size_t i = 0; i < model->count; i++)
        fx_suggest(&nearest, model->tensors[i].name);
    fx_error_set(err, "'%s' has no tensor '%s'", model->path, name);
    if (nearest.best)
        fx_error_hint(err, "did you mean '%s'?", nearest.best);
    else
        fx_error_hint(err, "without --histogram, this command lists the names");
    return FX_ERR_DATA;
}

static fx_status measure_one(cli_session *session, const char *name, cli_inspection *inspection,
                             fx_error *err)
{
    inspection->drawn = fx_model_find(inspection->shown, name);
    if (!inspection->drawn)
        return no_such_tensor(inspection->shown, name, err);
    fx_model *view = NULL;
    fx_status st = fx_view_of_tensor(&view, inspection->shown, inspection->drawn, err);
    FX_TRY(cli_adopt(session, st, &view, err));
    cli_inspection one = {.shown = view};
    FX_TRY(measure(session, &one, CLI_LARGE_BINS, &view->arena, err));
    inspection->drawn_statistics = *one.statistics;
    inspection->large_bins = one.small_bins;
    return FX_OK;
}

/* An encrypted file shows its base, its metadata and its site only to someone who has a key. */
static fx_status open_secrets(cli_session *session, cli_inspection *inspection, fx_error *err)
{
    const fx_model *model = inspection->model;
    if (!fx_is_difference(model) && !fx_appendix_is_locked(model) && !fx_is_masked_upload(model))
        return FX_OK;
    if (fx_is_encrypted(model)) {
        fx_passphrase_prompt *ask = session->keys.ask;
        session->keys.ask = NULL;
        fx_status st = cli_find_key(session, model, err);
        session->keys.ask = ask;
        if (st != FX_OK)
            return st == FX_ERR_DATA ? FX_OK : st;
    }
    FX_TRY(fx_appendix_unlock(model, err));
    if (fx_is_masked_upload(model))
        FX_TRY(fx_mask_header_read(&inspection->upload, model, err));
    return fx_is_difference(model) ? fx_note_of(model, &inspection->note, err) : FX_OK;
}

typedef struct {
    cli_listing listing;
    bool printed_any;
} inspector;

static fx_status arrange(cli_session *session, fx_model *model, const cli_listing *listing,
                         cli_inspection *inspection, fx_error *err)
{
    FX_TRY(cli_choose_tensors(session, &model, 1, err));
    FX_TRY(cli_sort_tensors(model, listing->style.order, err));
    inspection->shown = model;
    bool folds = listing->may_fold && (listing->style.depth || model->count > CLI_GLANCE_ROWS);
    return folds ? cli_fold(&inspection->folding, model, listing->style, &model->arena, err)
                 : FX_OK;
}

static fx_status inspect(cli_session *session, const char *name, void *user, fx_error *err)
{
    inspector *self = user;
    const cli_args *args = &session->args;
    bool json = cli_has(args, &opt_json);
    fx_model *model;
    FX_TRY(cli_open_as(session, name, (fx_read_options){.partial = true, .takes_uploads = true},
                       &model, err));
    fx_model_warn_of_omissions(model, &session->ctx);
    warn_of_huge_tensors(model);

    cli_inspection inspection = {.model = model};
    bool unlocks =
        cli_has(args, &opt_stats) || cli_has(args, &opt_histogram) || cli_has(args, &opt_base);
    if (unlocks)
        FX_TRY(cli_unlock(session, model, err));
    FX_TRY(open_secrets(session, &inspection, err));
    /* The index is shown even if the values are out of reach, or damaged. */
    bool is_readable = unlocks || !(fx_is_encrypted(model) || fx_is_difference(model));
    if (!is_readable || fx_roles_settle(model, model, err) != FX_OK)
        FX_TRY(fx_roles_settle(model, NULL, err));
    FX_TRY(arrange(session, model, &self->listing, &inspection, err));
    if (cli_has(args, &opt_histogram))
        FX_TRY(measure_one(session, cli_value(args, &opt_histogram), &inspection, err));
    if (cli_has(args, &opt_stats))
        FX_TRY(measure(session, &inspection, json ? 0 : CLI_SMALL_BINS, &model->arena, err));
    if (json)
        return cli_print_inspection_json(&inspection, err);
    if (self->printed_any)
        putchar('\n');
    self->printed_any = true;
    return cli_print_inspection(&inspection, err);
}

static fx_status inspect_workspace(cli_session *session, fx_error *err)
{
    const char *paths[FX_COUNT(fx_state_names)];
    const fx_model *models[FX_COUNT(paths)] = {0};
    fx_status worst = FX_OK;
    bool any = false;
    FX_TRY(cli_state_files(session, paths, err));
    for (size_t i = 0; i < FX_COUNT(paths); i++) {
        fx_model *model = NULL;
        fx_status st = paths[i] ? cli_open_model(session, paths[i], &model, err) : FX_OK;
        worst = cli_worse(worst, st);
        if (st != FX_OK) {
            cli_report(err);
        } else if (model) {
            warn_of_huge_tensors(model);
            models[i] = model;
            any = true;
        }
    }
    if (any)
        FX_TRY(cli_print_side_by_side(models, err));
    return cli_already_reported(err, worst);
}

static fx_status run(cli_session *session, fx_error *err)
{
    const cli_args *args = &session->args;
    static const cli_option *const details[] = {&opt_stats, &opt_histogram, CLI_LISTING_OPTIONS};
    const cli_option *detail = NULL;
    for (size_t i = 0; i < FX_COUNT(details) && !detail; i++)
        detail = cli_has(args, details[i]) ? details[i] : NULL;
    if (cli_has(args, &opt_brief) && detail)
        return fx_fail(err, FX_ERR_USAGE, "--brief lists no tensors, so it takes no --%s",
                       detail->name);
    if (cli_has(args, &opt_brief))
        return cli_print_overview(session, err);
    if (args->operands.count == 0 && !cli_has(args, &opt_json) && !detail)
        return inspect_workspace(session, err);
    inspector self = {0};
    FX_TRY(cli_read_listing(args, &self.listing, err));
    return cli_each_model(session, inspect, &self, err);
}

const cli_command cmd_model_inspect = {
    .group = "model",
    .verb = "inspect",
    .usage = "[MODEL...] [--brief] [--stats] [--histogram TENSOR] [--json]",
    .summary = "show what a model holds",
    .description = "Shows a model's format, pipeline, round, size and tensors. That needs only the "
                   "index, and no key. With no MODEL it shows the workspace's init, best and last "
                   "side by side. On a terminal, a large model is folded by layer.",
    .examples = "fx model inspect\n"
                "fx model inspect --brief inherited/*\n"
                "fx model inspect best --stats\n"
                "fx model inspect model.pt --histogram fc1.weight\n",
    .options =
        (const cli_option *const[]){&opt_brief, &opt_stats, &opt_histogram, CLI_LISTING_OPTIONS,
                                    &opt_json, &opt_plan, &opt_base, &opt_select, NULL},
    .max_operands = CLI_ANY,
    .run = run,
};
