// The page's text in English and Chinese. The station's own reasons are English; `reasons` replaces them by code.

const MESSAGES = {
  en: {
    ok: "OK", review: "REVIEW", ng: "NG", error: "ERROR", yield: "Yield since", defects: "Rejects", unknown: "Unknown defect",
    lastVerdicts: "The last 100", part: "Part", view: "View", model: "Model", noPartId: "No part id", noPicture: "No picture",
    waiting: "Waiting for the first image", offline: "The station does not answer",
    queue: "To review", recent: "Recent", search: "Search part id", operator: "Operator name", otherLanguage: "中文",
    emptyQueue: "Nothing to review", noParts: "No parts", needsOperator: "Enter your name first",
    confirm: "Defect", overrule: "Good", decidedNg: "Defect", decidedOk: "Good", close: "Close", foundClass: "Class: as found",
    selectView: "Touch the view that shows the defect", noReplay: "Saved, but without a picture to test new models on",
    newShift: "New shift", confirmShift: "Reset the counts and empty the review queue? All parts stay in the log.",
    rollBack: "Roll back", confirmRollBack: "Go back to the previous model?", drift: "Drift", recipes: "Recipes: yield / parts",
    reasons: {},
    alarms: {},
  },
  zh: {
    ok: "合格", review: "复检", ng: "不合格", error: "错误", yield: "良率，起始于", defects: "不合格品", unknown: "未知缺陷",
    lastVerdicts: "最近 100 件", part: "工件", view: "视图", model: "模型", noPartId: "无工件编号", noPicture: "无图像",
    waiting: "等待第一张图像", offline: "检测站无响应",
    queue: "待复核", recent: "最近", search: "搜索工件编号", operator: "操作员姓名", otherLanguage: "English",
    emptyQueue: "没有待复核的工件", noParts: "没有工件", needsOperator: "请先输入您的姓名",
    confirm: "确认缺陷", overrule: "改判合格", decidedNg: "有缺陷", decidedOk: "合格", close: "关闭", foundClass: "类别：按检测结果",
    selectView: "请点选有缺陷的视图", noReplay: "已保存，但没有可用于验证新模型的图像",
    newShift: "新班次", confirmShift: "重置计数并清空复核队列？所有工件仍保留在日志中。",
    rollBack: "回滚", confirmRollBack: "恢复到上一个模型？", drift: "漂移", recipes: "配方：良率 / 件数",
    reasons: {
      accepted: "缺陷在允收范围内", too_dark: "图像过暗", low_contrast: "图像几乎空白", featureless: "图像过于单一，或镜头被遮挡",
      out_of_distribution: "与所有示教图像都不相似", outside_good_range: "图像超出良品图像的范围", not_aligned: "工件无法对齐",
      drift: "光照或对焦已漂移", between_thresholds: "异常程度介于两个阈值之间", hard_example: "与已示教的缺陷相似",
      uncertain_class: "类别不确定", uncertain_box: "疑似缺陷", uncertain_difference: "与良品略有差异", near_tolerance: "接近公差",
      unusual_remainder: "除允收缺陷外仍有异常", not_validated: "模型未通过验证", no_good_class: "模型没有良品类别",
      review_class: "该类别需复检", virtual_class: "属于易混淆类别", unreadable_image: "没有可用的图像", inspection_failed: "检测失败",
      not_finite: "得分无效", log_gap: "部分结果未能记录", log_failed: "结果未能记录", missing_view: "缺少视图",
      duplicate_image: "图像重复", trigger_failed: "PLC 触发失败",
      unexpected_view: "视图多余或重复", unknown_recipe: "配方未知或未选择",
    },
    alarms: {
      log: "日志无法写入", keep: "图像无法保存", source: "图像源故障", station: "检测站故障", drift: "光照或对焦漂移",
      model: "新模型被拒绝", mqtt: "MQTT 故障", project: "项目无法写入", queue: "请求队列已满", sink: "输出失败",
    },
  },
};
const LANGUAGE_KEY = "blemish-language";

export const language = (localStorage.getItem(LANGUAGE_KEY) ?? navigator.language).startsWith("zh") ? "zh" : "en";
export const messages = MESSAGES[language];

export function toggleLanguage() {
  localStorage.setItem(LANGUAGE_KEY, language === "zh" ? "en" : "zh");
  location.reload();
}

export function formatTime(timestamp) {
  const date = new Date(timestamp);
  const locale = navigator.language.startsWith(language) ? navigator.language : language;
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(locale, { dateStyle: isToday ? undefined : "short", timeStyle: "medium" });
}
