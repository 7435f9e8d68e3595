#pragma once

#include <string_view>

namespace caravan::html {

/// The hues are Okabe and Ito's, which stay apart under the common kinds of colour blindness. A colour's class sets
/// only `--c`, so that it serves bars, dots, lines and legends alike.
inline constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1a202a; --soft: #596373; --rule: #e0e4ea;
  --tint: #ebf4fa; --link: #0068a3; --alarm: #b34a00; --blue: #0072b2; --grey: #c3c9d2; --slate: #667080; }
@media (prefers-color-scheme: dark) {
  :root { --page: #101318; --card: #191e26; --ink: #e7ebf0; --soft: #9da8b7; --rule: #2d3541;
    --tint: #1b2c3b; --link: #6cc0f0; --alarm: #ff9b55; --blue: #1478bd; --grey: #4b5565; --slate: #99a3b2; }
}
.blue { --c: var(--blue); } .sky { --c: #6cc0f0; } .green { --c: #009e73; } .orange { --c: #e69f00; }
.yellow { --c: #f0e442; } .red { --c: #d55e00; } .pink { --c: #cc79a7; } .wine { --c: #882255; }
.grey { --c: var(--grey); } .slate { --c: var(--slate); } .ink { --c: var(--ink); }

* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--ink);
  font: 15px/1.5 Inter, system-ui, -apple-system, "Segoe UI", sans-serif; font-variant-ligatures: none; }
main { max-width: 1340px; margin: auto; padding: 28px 20px; display: flex; flex-direction: column; gap: 16px; }
h1 { margin: 2px 0; font-size: 28px; line-height: 1.2; letter-spacing: -.02em; }
h2 { margin: 0; font-size: 17px; }
h3 { margin: 0; font-size: 14px; }
h1, p, li, dd { overflow-wrap: anywhere; }
p { margin: 0; }
ul { margin: 0; padding-left: 20px; }
li + li { margin-top: 4px; }
.note, footer, dt, summary { color: var(--soft); font-size: 13px; }
.brand { color: var(--link); font-size: 12px; font-weight: 600; letter-spacing: .08em; text-transform: uppercase; }
.alarm { color: var(--alarm); font-weight: 600; }
summary { cursor: pointer; }
section { min-width: 0; padding: 18px 20px; display: flex; flex-direction: column; gap: 12px;
  background: var(--card); border: 1px solid var(--rule); border-radius: 10px; }
.columns { display: grid; gap: 16px; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); }
.stacked { min-width: 0; display: grid; gap: 16px; }
.figures { display: grid; gap: 12px 20px; grid-template-columns: repeat(auto-fit, minmax(135px, 1fr)); }
.figures b { display: block; font-size: 27px; line-height: 1.25; font-weight: 600; letter-spacing: -.02em; }
dl { margin: 0; display: grid; grid-template-columns: max-content 1fr; gap: 5px 18px; align-items: baseline; }
dd { margin: 0; }
pre { margin: 0; padding: 10px 12px; border-radius: 6px; background: var(--page); white-space: pre-wrap;
  overflow-wrap: anywhere; font: 13px/1.6 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; }
pre span { display: inline-block; }

.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13.5px; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 8px; text-align: right; white-space: nowrap; }
th { color: var(--soft); font-size: 12px; font-weight: 500; }
td { border-top: 1px solid var(--rule); }
.left { text-align: left; }
.prose { display: block; min-width: 160px; white-space: normal; }
.chosen td { background: var(--tint); font-weight: 600; }
td svg { width: 84px; vertical-align: middle; }

.legend { display: flex; flex-wrap: wrap; gap: 2px 14px; color: var(--soft); font-size: 12.5px; }
.legend b { color: var(--ink); font-weight: 500; }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px;
  background: var(--c); }
.chart { padding: 20px 22px 42px 46px; }
.chart.named { padding: 0 12px 42px 104px; }
.chart.wide { min-width: 820px; }
.chart > svg { display: block; overflow: visible; }
text { fill: var(--soft); font-size: 12px; dominant-baseline: central; pointer-events: none; }
text.strong { fill: var(--ink); paint-order: stroke; stroke: var(--card); stroke-width: 3px; stroke-linejoin: round; }
text.within { fill: #10151c; }
text.within.blue { fill: #fff; }
text.within.grey { fill: var(--ink); }
text.small { font-size: 10px; }
rect, circle, path { fill: var(--c); }
rect { stroke: var(--card); stroke-width: .6px; }
circle { stroke: var(--card); stroke-width: 1.5px; }
.pale { fill-opacity: .68; }
line { stroke: var(--c); stroke-width: 2px; }
path.curve { fill: none; stroke: var(--c); stroke-width: 1.8px; stroke-linejoin: round;
  vector-effect: non-scaling-stroke; }
path.thin { stroke-width: 1px; stroke-opacity: .7; }
line.grid { stroke: var(--rule); stroke-width: 1px; }
line.dashed { stroke-width: 1.3px; stroke-dasharray: 5 4; }
@media (max-width: 640px) {
  main { padding: 18px 10px; } section { padding: 14px 12px; } h1 { font-size: 22px; }
  .figures { grid-template-columns: 1fr 1fr; }
}
@media print { section { break-inside: avoid; } * { print-color-adjust: exact; } }
)css";

}  // namespace caravan::html
