/* Holds the template of --into against the sites. */
#include "cli/model/aggregate/template.h"

#include "cli/session/allow.h"
#include "core/base/path.h"
#include "core/formats/shards/shards.h"
#include "core/model/metadata.h"
#include "pipelines/rounds/agree/meaning.h"

/* A loader that finds a state_dict_ema, as timm's does, takes it over the state_dict. */
static fx_status check_for_old_weights(const cli_args *args, const fx_model *template,
                                       fx_error *err)
{
    for (size_t i = 0; i < template->extra_count; i++) {
        const fx_extra *extra = &template->extras[i];
        if (!extra->is_model)
            continue;
        fx_error_set(err, "the template '%s' also holds '%s' (%s), which would keep its old values",
                     template->path, extra->name, extra->kind);
        fx_error_hint(err, "leave out --into, and aggregate each part with --select");
        return cli_refuse_unless_allowed(args, "old-weights", err);
    }
    return FX_OK;
}

/* The session opened the template for this output alone, so it is ours to change. */
static fx_status keep_agreed_metadata(const fx_model *template, const fx_round_request *request,
                                      fx_error *err)
{
    const char *name;
    for (size_t i = 0; i < fx_shard_count(template); i++)
        FX_TRY(keep_agreed_metadata(fx_shard_at(template, i, &name), request, err));
    return fx_metadata_merge((fx_model *)template, request->sites, request->count, err);
}

fx_status cli_vet_template(cli_session *session, const fx_model *template,
                           const fx_round_request *request, fx_error *err)
{
    if (!template)
        return FX_OK;
    FX_TRY(check_for_old_weights(&session->args, template, err));
    const fx_model **all = FX_NEW(&session->arena, const fx_model *, request->count + 1);
    if (!all)
        return fx_out_of_memory(err);
    bool is_site = false;
    for (size_t i = 0; i < request->count; i++) {
        all[i] = request->sites[i];
        is_site |= fx_path_same_file(all[i]->path, template->path);
    }
    all[request->count] = template;
    FX_TRY(fx_meaning_check(all, request->count + 1, err));
    return is_site ? keep_agreed_metadata(template, request, err) : FX_OK;
}
