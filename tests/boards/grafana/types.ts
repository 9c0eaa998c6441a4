// Grafana's types, put together as its JSON is: a panel's `type` decides its options.
import type * as current from "@grafana/schema";
import type * as Heatmap from "@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen";
import type * as Stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as Timeline from "@grafana/schema/dist/esm/raw/composable/statetimeline/panelcfg/x/StateTimelinePanelCfg_types.gen";
import type * as Table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as Timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";
import type * as Heatmap10 from "grafana-schema-10/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen";
import type { PrometheusDataQuery } from "grafana-schema-10/dist/esm/raw/composable/prometheus/dataquery/x/PrometheusDataQuery_types.gen";
import type * as Stat10 from "grafana-schema-10/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as Timeline10 from "grafana-schema-10/dist/esm/raw/composable/statetimeline/panelcfg/x/StateTimelinePanelCfg_types.gen";
import type * as Table10 from "grafana-schema-10/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as Timeseries10 from "grafana-schema-10/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON holds an enum's string, which TypeScript does not accept in place of the enum.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
type Optional<T> = T extends unknown[] ? T : T extends object ? { [K in keyof T]?: Optional<T[K]> } : T;

// Later releases ship no type for Prometheus queries. These fields are in the data source's PromQuery.
type Target = Omit<PrometheusDataQuery, "datasource"> & {
  datasource: current.DataSourceRef;
  interval: string;
  legendFormat: string;
};
type Annotation = current.AnnotationQuery & Record<"expr" | "step" | "titleFormat" | "textFormat" | "tagKeys", string>;

type Property<Custom> =
  | { [K in keyof current.FieldConfig]-?: { id: K; value: current.FieldConfig[K] } }[keyof current.FieldConfig]
  | { [K in keyof Custom & string]-?: { id: `custom.${K}`; value: Custom[K] } }[keyof Custom & string];

type PanelOf<Type, Options, Custom> = Omit<current.Panel, "type" | "options" | "fieldConfig" | "targets"> & {
  type: Type;
  options: Options;
  targets: Target[];
  fieldConfig: {
    defaults: Omit<current.FieldConfig, "custom"> & { custom?: Custom };
    overrides: { matcher: current.MatcherConfig; properties: Property<Custom>[] }[];
  };
};

export type Dashboard = Json<
  Omit<current.Dashboard, "panels" | "annotations"> & { annotations: { list: Annotation[] } }
>;
export type row = Json<current.RowPanel>;
export type stat = Json<PanelOf<"stat", Stat.Options, {}>>;
export type statetimeline = Json<PanelOf<"state-timeline", Timeline.Options, Timeline.FieldConfig>>;
export type table = Json<PanelOf<"table", Table.Options, Table.FieldConfig>>;
export type heatmap = Json<PanelOf<"heatmap", Heatmap.Options, Heatmap.FieldConfig>>;
export type timeseries = Json<PanelOf<"timeseries", Timeseries.Options, Timeseries.FieldConfig>>;

// Grafana 10.0 fills in missing options, and ignores those that are listed here as later.
type Later<Keys extends string> = { [K in Keys]?: unknown };
export type stat10 = Json<Optional<Stat10.Options>> & Later<"percentChangeColorMode" | "showPercentChange" | "wideLayout">;
export type statetimeline10 = Json<Optional<Timeline10.Options>>;
export type table10 = Json<Optional<Table10.Options>>;
export type heatmap10 = Json<Optional<Heatmap10.Options>> & { tooltip: Later<"mode"> };
export type timeseries10 = Json<Optional<Timeseries10.Options>>;
