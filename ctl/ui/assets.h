/* The files of ctl/ui/page, which the build embeds with scripts/embed. */
#pragma once

#include "common/slice.h"

extern const struct slice asset_index_html, asset_page_css, asset_page_js, asset_address_js,
    asset_chart_js, asset_common_js, asset_detail_js, asset_limits_js, asset_pending_js,
    asset_polling_js, asset_rule_js, asset_tables_js;
