/* Rules for the state files that are present. No key is needed. */
#include <stdlib.h>

#include "core/base/input.h"
#include "core/base/path.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/unpack.h"
#include "plans/check/check.h"
#include "plans/database.h"
#include "plans/hash.h"
#include "plans/holdout.h"

static void check_packing(fx_check *c, const fx_node *setting, const fx_model *model, bool is_init)
{
    const fx_pipeline *planned = &c->pipeline.pipeline;
    const fx_packing *packing = fx_packing_of(model);
    fx_pipeline for_state = fx_plan_state_pipeline(c->plan, planned);
    if (!c->pipeline.complete ||
        (packing && (fx_packed_by(model, planned) || fx_packed_by(model, &for_state))))
        return;
    /* fx's classes read each other's tensors, and plain ones, unless they are to encrypt. */
    const fx_stage *first = packing ? packing->recipe.pipeline.steps[0].stage : NULL;
    bool readable = first && planned->steps[0].stage->codec &&
                    (first->codec || first == &fx_stage_none) &&
                    fx_pipeline_encrypts(planned) == packing->encrypted;
    fx_severity severity = !is_init ? FX_WARNING : readable ? FX_NOTE : FX_ERROR;
    fx_add_finding(c, severity, FX_RULE_STATE_FILE, setting->at,
                   fx_check_text(c, "'%s model pack -i %s -o %s' with %s packs it as the plan says",
                                 fx_program(), model->path, model->path, fx_option("force")),
                   "'%s' was packed with '%s', but the plan's pipeline is '%s'", model->path,
                   packing ? fx_packing_name(packing).text : model->format,
                   fx_pipeline_name(planned).text);
}

static void check_exactness(fx_check *c, const fx_node *setting, const fx_model *init)
{
    const fx_packing *packing = fx_packing_of(init);
    if (packing && packing->lossy)
        fx_add_finding(c, FX_WARNING, FX_RULE_STATE_FILE, setting->at,
                       FX_HINT("make it again from the original, with '%s model pack' or "
                               "'fx plan initialize'",
                               fx_program()),
                       "'%s' was packed with '%s', so the run would start from a lossy copy",
                       init->path, fx_packing_name(packing).text);
}

static void check_round(fx_check *c, const fx_node *setting, const fx_model *model, bool is_init)
{
    const fx_node *rounds = fx_check_setting(c, "aggregator", "rounds_to_train");
    if (!fx_node_is_number(rounds) || fx_check_is_evaluation(c) ||
        model->round < rounds->number + !is_init)
        return;
    fx_add_finding(c, FX_WARNING, FX_RULE_STATE_ROUND, setting->at,
                   is_init ? FX_HINT("raise rounds_to_train, or start afresh with '%s model pack "
                                     "-i init', %s 0 and %s",
                                     fx_program(), fx_option("round"), fx_option("force"))
                           : "move it away if you want to keep it",
                   "'%s' is at round %d and rounds_to_train is %s, so %s", model->path,
                   model->round, rounds->text,
                   is_init ? "the aggregator quits at once"
                           : "it is from a longer run, which this one will overwrite");
}

/* Judges a float32 tensor by its first chunk, for which `values` is room. Zeros alone or ones
 * alone are how biases and scales begin. */
static bool looks_like_bools(const fx_model *model, const fx_tensor *tensor, float *values)
{
    fx_scratch scratch = {0};
    fx_error ignored;
    bool read = fx_model_read_first_chunk(model, tensor, values, &scratch, &ignored) == FX_OK;
    fx_scratch_release(&scratch);

    size_t count = read ? fx_chunk_values(tensor, 0) : 0, zeros = 0, ones = 0;
    for (size_t i = 0; i < count && zeros + ones == i; i++) {
        zeros += values[i] == 0;
        ones += values[i] == 1;
    }
    return zeros > 0 && ones > 0 && zeros + ones == count;
}

/* The pipeline 'none' stores a bool as float32, and only the values are left to show it. */
static void check_former_bools(fx_check *c, const fx_node *setting, const fx_model *model)
{
    const fx_packing *packing = fx_packing_of(model);
    if (!packing || packing->mixed || packing->recipe.pipeline.steps[0].stage != &fx_stage_none)
        return;
    float *values = malloc(FX_CHUNK_VALUES * sizeof *values);
    c->out_of_memory |= !values;
    for (size_t i = 0; values && i < model->count; i++) {
        const fx_tensor *tensor = &model->tensors[i];
        if (tensor->dtype != FX_F32 || !looks_like_bools(model, tensor, values))
            continue;
        fx_add_finding(
            c, FX_NOTE, FX_RULE_UNSENT_TENSOR, setting->at,
            FX_HINT("if so, pack it again with %s for each bool tensor", fx_option("exclude")),
            "'%s' in '%s' looks like a mask; if it is bool at the sites, they never "
            "send it, and OpenFL will never save a trained model",
            tensor->name, model->path);
        break;
    }
    free(values);
}

static void check_holdouts(fx_check *c, const fx_node *setting, const fx_model *model)
{
    fx_error problem;
    fx_holdout why = fx_find_holdouts(c->plan, model, model->path, &problem);
    if (why == FX_HOLDOUT_NONE)
        check_former_bools(c, setting, model);
    else
        fx_add_finding(c, why == FX_HOLDOUT_BY_DTYPE ? FX_ERROR : FX_WARNING, FX_RULE_UNSENT_TENSOR,
                       setting->at, problem.hint, "%s", problem.message);
}

static bool is_lfs_pointer(const char *path)
{
    enum { LARGEST_POINTER = 1024 }; /* By Git LFS's specification. */
    fx_buf bytes = {0};
    fx_error ignored;
    bool is_pointer = fx_path_is_file(path) &&
                      fx_read_file(path, LARGEST_POINTER, &bytes, &ignored) == FX_OK &&
                      fx_span_starts_with(fx_buf_span(&bytes), "version https://git-lfs");
    fx_buf_release(&bytes);
    return is_pointer;
}

/* Returns the file's round, or -1 if it cannot be read. */
static int32_t check_file(fx_check *c, const fx_node *setting, bool is_init)
{
    const char *path = fx_check_path(c, setting->text);
    if (!fx_path_exists(path)) {
        if (is_init)
            fx_add_finding(c, FX_NOTE, FX_RULE_ABSENT_FILE,
                           (fx_mark){setting->at.source, setting->at.line, setting->at.column, 0},
                           "", "there is no %s to check; the aggregator needs it to start", path);
        return -1;
    }
    fx_model *model = NULL;
    fx_error problem;
    fx_status st = fx_model_open(
        &model, path, &(fx_read_options){.ctx = &(fx_context){.strict = false}}, &problem);
    c->out_of_memory |= st == FX_ERR_NOMEM;
    if (st == FX_OK) {
        check_packing(c, setting, model, is_init);
        check_round(c, setting, model, is_init);
        if (is_init && fx_plan_has_fx_classes(c->plan))
            check_exactness(c, setting, model);
        else if (is_init && !fx_check_is_evaluation(c))
            check_holdouts(c, setting, model);
    } else {
        /* A checkout in CI often has only the pointer. */
        fx_add_finding(c,
                       is_lfs_pointer(path) ? FX_NOTE
                       : is_init            ? FX_ERROR
                                            : FX_WARNING,
                       FX_RULE_STATE_FILE, setting->at, problem.hint, "%s", problem.message);
    }
    int32_t round = st == FX_OK ? model->round : -1;
    fx_model_free(model);
    return round;
}

static void check_progress(fx_check *c, int32_t init_round, int32_t last_round)
{
    if (init_round < 0 || last_round <= init_round || fx_check_is_evaluation(c))
        return;
    const fx_node *setting = fx_plan_state_setting(c->plan, "last");
    fx_add_finding(c, FX_NOTE, FX_RULE_LAST_AHEAD, setting->at,
                   FX_HINT("'%s workspace resume' makes it the next start", fx_program()),
                   "'%s' is at round %d, but a restart would begin again from the init file, at "
                   "round %d",
                   fx_check_path(c, setting->text), last_round, init_round);
}

/* Without an init file this is a checkout or a site's copy, where no aggregator will start. */
static void check_folder(fx_check *c, fx_mark at, const char *path)
{
    const fx_node *setting = fx_plan_state_setting(c->plan, "init");
    const char *init = setting ? fx_check_path(c, setting->text) : "";
    const char *folder = fx_path_parent(&c->plan->arena, path);
    c->out_of_memory |= !folder;
    if (folder && !fx_path_is_folder(folder) && fx_path_exists(init) && !is_lfs_pointer(init))
        fx_add_finding(c, FX_ERROR, FX_RULE_STATE_PATH, at,
                       fx_check_text(c, "create the folder '%s'", folder),
                       "the aggregator cannot write '%s', since its folder is missing", path);
}

/* True if the plan has another hash now, under every release that it may be for. */
static bool is_stale(fx_check *c, const fx_tensor_db_summary *database)
{
    for (fx_release each = FX_1_8; each <= FX_LATEST_RELEASE; each++) {
        fx_label hash;
        if (each != c->release && c->report->origin != FX_RELEASE_GUESSED)
            continue;
        fx_status st = fx_plan_sure_hash(c->plan->source, each, &hash, &(fx_error){0});
        c->out_of_memory |= st == FX_ERR_NOMEM;
        if (st != FX_OK || fx_database_is_for(database, hash.text))
            return false;
    }
    return true;
}

/* True if a restart would not begin from the init file. */
static bool check_stored_run(fx_check *c, fx_mark at, const char *path)
{
    fx_tensor_db_summary database;
    fx_error problem = {0};
    fx_status st = fx_tensor_db_summarize(path, &database, &problem);
    c->out_of_memory |= st == FX_ERR_NOMEM;
    if (st != FX_OK) {
        fx_add_finding(c, FX_WARNING, FX_RULE_STATE_FILE, at, problem.hint, "%s", problem.message);
        return true;
    }
    if (database.round < 0)
        return false;
    if (!is_stale(c, &database))
        fx_add_finding(c, FX_NOTE, FX_RULE_LAST_AHEAD, at,
                       FX_HINT("to begin from another model, give '%s workspace resume' %s",
                               fx_program(), fx_option("from")),
                       "a restart will go on from round %d of '%s', and not from the init file",
                       database.round, path);
    else
        fx_add_finding(c, FX_ERROR, FX_RULE_STALE_DATABASE, at,
                       FX_HINT("'%s workspace resume' goes on from its newest model", fx_program()),
                       "'%s' has round %d under another plan's hash, so a restart would hang", path,
                       database.round);
    return true;
}

/* Those that were set aside, and the plan's own once the aggregator no longer keeps it. */
static void check_old_databases(fx_check *c, fx_mark at, bool is_in_use)
{
    const char **paths, *endings = is_in_use ? ".old-*[0-9]" : "{,.old-*[0-9]}";
    size_t count = fx_check_glob(c, fx_plan_database_name(c->plan), endings, &paths);
    for (size_t i = 0; i < count; i++) {
        fx_tensor_db_summary database;
        fx_status st = fx_tensor_db_summarize(paths[i], &database, &(fx_error){0});
        c->out_of_memory |= st == FX_ERR_NOMEM;
        if (st != FX_OK || database.round >= 0) /* A damaged one still gives its values away. */
            fx_add_finding(
                c, FX_WARNING, FX_RULE_PLAIN_DATABASE, at,
                FX_HINT("encrypt the rounds that you need with '%s model pack', and delete it",
                        fx_program()),
                "the pipeline encrypts, but '%s' holds an earlier run in the clear", paths[i]);
    }
}

/* Returns what check_stored_run does. */
static bool check_database(fx_check *c)
{
    const char *path;
    c->out_of_memory |= fx_plan_database(c->plan, &path, &(fx_error){0}) != FX_OK;
    bool is_in_use = path && !(c->release >= FX_1_9 && fx_check_is_evaluation(c));
    const fx_node *setting = fx_plan_setting(c->plan, "aggregator", "persistent_db_path");
    fx_mark at = setting ? setting->at : (fx_mark){c->plan->source, 1, 1, 0};
    bool encrypts = fx_pipeline_encrypts(&c->pipeline.pipeline);
    if (encrypts)
        check_old_databases(c, at, is_in_use);
    if (!is_in_use)
        return false;
    if (encrypts)
        fx_add_finding(c, FX_ERROR, FX_RULE_PLAIN_DATABASE, at,
                       FX_HINT("'%s plan set aggregator.settings.persist_checkpoint false', or use "
                               "the classes of " FX_CLASSES_MODULE,
                               fx_program()),
                       "the pipeline encrypts, but OpenFL 1.%d keeps every round in the clear in "
                       "'%s'",
                       c->release, path);
    check_folder(c, at, path);
    return fx_path_is_file(path) && check_stored_run(c, at, path);
}

void fx_check_state(fx_check *c)
{
    bool is_stock = !fx_plan_has_fx_classes(c->plan); /* fx's make folders, and resume. */
    bool goes_on = check_database(c);
    for (size_t i = 1; is_stock && i < FX_COUNT(fx_state_names); i++) {
        const fx_node *setting = fx_plan_state_setting(c->plan, fx_state_names[i]);
        if (setting && !fx_check_is_evaluation(c))
            check_folder(c, setting->at, fx_check_path(c, setting->text));
    }

    if (c->mode != FX_MODE_TASK_RUNNER || c->pipeline.custom || fx_check_is_analytics(c))
        return;
    int32_t rounds[FX_COUNT(fx_state_names)];
    for (size_t i = 0; i < FX_COUNT(fx_state_names); i++) {
        const fx_node *setting = fx_plan_state_setting(c->plan, fx_state_names[i]);
        rounds[i] = setting ? check_file(c, setting, i == 0) : -1;
        for (size_t j = 0; setting && j < i; j++) {
            const fx_node *earlier = fx_plan_state_setting(c->plan, fx_state_names[j]);
            if (earlier && fx_path_same_place(&c->plan->arena, fx_check_path(c, earlier->text),
                                              fx_check_path(c, setting->text)))
                fx_add_finding(c, FX_ERROR, FX_RULE_STATE_PATH, setting->at,
                               "give each its own file", "the %s model is written over the %s one",
                               fx_state_names[i], fx_state_names[j]);
        }
    }
    if (is_stock && !goes_on)
        check_progress(c, rounds[0], rounds[FX_COUNT(rounds) - 1]);
}
