/* Rules for the keys of a pipeline, which are found just as a live party finds them. */
#include "pipelines/rounds/masks/site.h"
#include "pipelines/stages/secrecy.h"
#include "plans/check/machine/rules.h"

static void report(fx_check *c, fx_severity severity, const char *message, const char *help)
{
    fx_add_finding(c, severity, FX_RULE_KEY,
                   fx_line_of(c, fx_plan_template(c->plan, FX_PIPELINE_SECTION)), help, "%s",
                   message);
}

static void warn(void *c, const char *message)
{
    report(c, FX_WARNING, message, "");
}

/* The init file comes from the aggregator, so a key that opens it is the federation's. Where each
 * party has a key of its own, that file need not be for the sites. */
static bool must_open_init(const fx_check *c, const fx_keyring *keys)
{
    return c->report->machine->is_aggregator || keys->count == 1;
}

static fx_status try_on_init(fx_check *c, fx_keyring *keys, fx_error *problem)
{
    fx_model *init = must_open_init(c, keys) ? fx_open_init(c, keys) : NULL;
    fx_reader *reader = NULL;
    fx_status st = FX_OK;
    if (init && init->count)
        st = fx_reader_new(&reader, init, init->tensors, problem);
    fx_reader_free(reader);
    fx_model_free(init);
    return st;
}

/* The aggregator needs only the roster. */
static void check_roster_and_key(fx_check *c)
{
    const fx_pipeline *pipeline = &c->pipeline.pipeline;
    fx_roster roster;
    fx_masking site = {0};
    fx_error problem = {0};
    fx_masking_request request = {pipeline, &roster, .ctx = &(fx_context){.warn = warn, .user = c}};
    fx_status st = fx_roster_load(&roster, fx_masked_text(pipeline, FX_MASKED_ROSTER), &problem);
    if (st == FX_OK && c->report->machine->site_count)
        st = fx_masking_identify(&site, &request, &problem);
    if (st == FX_OK)
        fx_add_fact(c, "roster",
                    fx_check_text(c, "%zu sites, with the digest %s", roster.count,
                                  fx_key_id_label(roster.digest.bytes).text));
    else
        report(c, FX_ERROR, problem.message, problem.hint);
    c->out_of_memory |= st == FX_ERR_NOMEM;
    fx_masking_release(&site);
}

void fx_check_key(fx_check *c)
{
    if (c->pipeline.complete && fx_pipeline_masks(&c->pipeline.pipeline))
        check_roster_and_key(c);
    if (!c->pipeline.complete || !fx_pipeline_encrypts(&c->pipeline.pipeline))
        return;
    fx_keyring offered = {0}, keys;
    fx_error problem = {0};
    fx_secrecy_facts facts = {FX_FILE_OF_PARTY, .origin = FX_BY_SPEC, .offered = &offered};
    fx_status st = fx_secrecy_decide(&c->pipeline.pipeline, &keys, &facts,
                                     &(fx_context){.warn = warn, .user = c}, &problem);
    const fx_key *own = NULL;
    for (size_t i = 0; !own && i < keys.count; i++)
        own = keys.keys[i]->kind == FX_KEY_PUBLIC ? NULL : keys.keys[i];
    if (st == FX_OK && !own)
        st = fx_reject(&problem, "there are only public keys, so this party cannot decrypt");
    if (st == FX_OK)
        st = try_on_init(c, &keys, &problem);

    if (st == FX_OK)
        fx_add_fact(c, "key",
                    fx_check_text(c, "%s, with the id %s", fx_key_kind_name(own->kind),
                                  fx_key_id_label(own->id).text));
    else
        report(c, FX_ERROR, problem.message,
               "put this party's key where the plan's key_file says, or name it in FX_KEY_FILE");
    c->out_of_memory |= st == FX_ERR_NOMEM;
    fx_keyring_release(&keys);
    fx_keyring_release(&offered);
}
