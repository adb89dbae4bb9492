/* Settles which parties this machine runs, and checks the files that each one starts from. */
#include <errno.h>
#include <unistd.h>

#include "core/base/path.h"
#include "pipelines/model_file.h"
#include "plans/check/machine/rules.h"
#include "plans/hash.h"

void fx_add_fact(fx_check *c, const char *topic, const char *text)
{
    fx_machine *m = c->report->machine;
    fx_fact *facts = fx_arena_grow(&c->report->arena, m->facts, m->fact_count, sizeof *facts);
    c->out_of_memory |= !facts;
    if (facts) {
        facts[m->fact_count++] = (fx_fact){topic, fx_check_text(c, "%s", text)};
        m->facts = facts;
    }
}

fx_mark fx_line_of(const fx_check *c, const fx_node *node)
{
    fx_mark at = !node                   ? (fx_mark){c->plan->source, 1, 1, 0}
                 : fx_is_inherited(node) ? node->at.source->included_at
                                         : node->at;
    at.length = 0;
    return at;
}

fx_model *fx_open_init(fx_check *c, fx_keyring *keys)
{
    static const fx_context silent;
    const fx_node *setting = fx_plan_state_setting(c->plan, "init");
    const char *path = setting ? fx_check_path(c, setting->text) : "";
    fx_model *init = NULL;
    fx_error problem;
    if (!fx_path_is_file(path))
        return NULL;
    fx_status st = fx_model_open(&init, path, &(fx_read_options){&silent, .keys = keys}, &problem);
    c->out_of_memory |= st == FX_ERR_NOMEM;
    if (st == FX_OK)
        return init;
    fx_model_free(init);
    return NULL;
}

/* Private keys tell the party, as certificates would not: whoever signs has everyone's. */
static size_t find_key_owners(fx_check *c, const char *prefix, const char ***names)
{
    size_t count = fx_check_glob(c, prefix, "*.key", names);
    for (size_t i = 0; i < count; i++) {
        const char *name = fx_path_base((*names)[i]) + strlen(fx_path_base(prefix));
        (*names)[i] = fx_check_text(c, "%.*s", (int)(fx_path_extension(name) - name), name);
    }
    return count;
}

/* For `auto`, OpenFL asks the name service. `certified` spares that, and may be NULL. */
static const char *aggregator_host(fx_check *c, const char *certified)
{
    const fx_node *address = fx_plan_setting(c->plan, "network", "agg_addr");
    if (!fx_node_text(address) || !fx_streq(address->text, "auto"))
        return fx_node_text(address);
    fx_add_finding(c, FX_WARNING, FX_RULE_PARTY, fx_line_of(c, address),
                   "write the aggregator's name in the plan before it goes to the sites",
                   "agg_addr is 'auto', so each site will look for the aggregator on itself");
    const char *given = fx_environment("FQDN");
    return given ? given : certified ? certified : "HOST";
}

static void check_aggregator(fx_check *c, const char *host)
{
    const fx_node *init = fx_plan_state_setting(c->plan, "init");
    fx_add_fact(c, "aggregator", host ? host : "");
    if (!c->roster)
        fx_add_finding(c, FX_ERROR, FX_RULE_ROSTER, fx_line_of(c, NULL),
                       "list the sites there, as OpenFL's 'fx collaborator certify' does",
                       "cols.yaml names no site, so the aggregator lets none join");
    if (init && c->mode == FX_MODE_TASK_RUNNER && !fx_check_is_analytics(c) &&
        !fx_path_exists(fx_check_path(c, init->text)))
        fx_add_finding(c, FX_ERROR, FX_RULE_STATE_FILE, init->at,
                       FX_HINT("make it with '%s model pack -i MODEL', "
                               "or OpenFL's 'fx plan initialize'",
                               fx_program()),
                       "there is no '%s' for the aggregator to start from",
                       fx_check_path(c, init->text));
}

/* OpenFL only hands the text to the data loader. Its templates take a shard's number there. */
static void check_site(fx_check *c, const char *name)
{
    const fx_node *data = fx_node_get(&c->data_paths, name);
    if (!data) {
        fx_add_finding(c, FX_ERROR, FX_RULE_DATA_PATH, fx_line_of(c, NULL),
                       fx_check_text(c, "add the line '%s,PATH' to it", name),
                       "data.yaml has no line for '%s', so that site cannot start", name);
        return;
    }
    const char *path = fx_check_path(c, data->text);
    bool is_path = !fx_parse_number(data->text, &(double){0}) && !strstr(data->text, "://");
    fx_add_fact(
        c, "site",
        fx_check_text(c, is_path ? "%s, with the data in '%s'" : "%s; '%s' is no path to check",
                      name, data->text));
    if (is_path && access(path, fx_path_is_folder(path) ? R_OK | X_OK : R_OK) != 0) {
        const char *cause = strerror(errno);
        fx_add_finding(c, FX_ERROR, FX_RULE_DATA_PATH, data->at,
                       "correct the path, or put the data there",
                       "cannot read '%s', the data of '%s': %s", path, name, cause);
    }
}

static void find_hash(fx_check *c)
{
    fx_release known = c->report->origin == FX_RELEASE_GUESSED ? 0 : c->release;
    fx_label hash;
    fx_error problem;
    fx_status st = fx_plan_sure_hash(c->plan->source, known, &hash, &problem);
    if (st == FX_OK)
        c->report->machine->hash = fx_check_text(c, "%s", hash.text);
    c->out_of_memory |= st == FX_ERR_NOMEM;
}

void fx_check_machine(fx_check *c)
{
    fx_machine *m = c->report->machine;
    if (!m)
        return;
    const char **hosts;
    size_t host_count = find_key_owners(c, FX_AGGREGATOR_PREFIX, &hosts);
    if (!m->is_aggregator && !m->site_count) {
        m->is_aggregator = host_count > 0;
        m->site_count = find_key_owners(c, FX_SITE_PREFIX, &m->sites);
    }
    if (!m->is_aggregator && !m->site_count)
        fx_add_finding(c, FX_ERROR, FX_RULE_PARTY, fx_line_of(c, NULL),
                       FX_HINT("name the site with %s, or give %s", fx_option("name"),
                               fx_option("aggregator")),
                       "no private key in '%s' tells which party this machine is",
                       fx_check_path(c, "cert"));

    /* The rules here say exactly which files and names each party needs. The aggregator reads no
     * data.yaml. A site reads no cols.yaml, and writes no state file. */
    c->report->ignored[FX_RULE_ABSENT_FILE] = true;
    c->report->ignored[FX_RULE_NAME_MISMATCH] |= !m->is_aggregator || !m->site_count;
    c->report->ignored[FX_RULE_ROSTER] |= !m->is_aggregator;
    c->report->ignored[FX_RULE_LEFTOVER_NAME] |= !m->is_aggregator;
    c->report->ignored[FX_RULE_STATE_PATH] |= !m->is_aggregator;

    const char *host = aggregator_host(c, host_count ? hosts[0] : NULL);
    if (m->is_aggregator)
        check_aggregator(c, host);
    for (size_t i = 0; i < m->site_count; i++)
        check_site(c, m->sites[i]);
    fx_check_packages(c);
    fx_check_key(c);
    fx_check_certificates(c, m->is_aggregator ? host : NULL);
    fx_check_disk(c);
    find_hash(c);
}
