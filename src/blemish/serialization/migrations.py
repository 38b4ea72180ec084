"""Upgrades the manifest contents of an earlier model format. Archive members stay as they are.

The numbers in this file are the hyperparameters of the earlier formats, which did not store them. They
must not follow the defaults of the current code.
"""

from typing import Any

type Json = dict[str, Any]


def migrate_contents(contents: Json, version: int) -> Json:
    """Return `contents` of format `version` in the current format."""
    for migrate in (_migrate_1_to_2, _migrate_2_to_3)[version - 1 :]:
        contents = migrate(contents)
    return contents


def _migrate_1_to_2(contents: Json) -> Json:
    search = contents["search"]
    if search:
        search = search | {
            "lines": {"naming_weight": 0.3} | search["lines"],
            "regions": search["regions"] and {"cues": None} | search["regions"],
        }
    return contents | {
        "search": search,
        "examples": [{"frame": 0} | record for record in contents["examples"]],
    }


def _migrate_2_to_3(contents: Json) -> Json:
    extractor = contents["optics"]
    stages = [_convert_quality_gate(contents)]
    if contents["search"]:
        stages.append(_convert_anomaly_detector(contents["search"], contents["settings"]["overkill"]))
    if extractor["detector"]:
        stages.append(_convert_box_detector(extractor["detector"]))
    if contents["separator"]:
        stages.append(_convert_ambiguity_classifier(contents["separator"]))
    settings = contents["settings"]
    return {
        "backbone": contents["backbone"],
        "examples": [record | {"layout": None, "synthetic": []} for record in contents["examples"]],
        "method": _convert_method(extractor["detector"] or extractor["classifier"] or extractor["matcher"]),
        "settings": {
            "type": "settings",
            **settings,
            "accept": _wrap_mapping(settings["accept"]),
            "scorer": "subspaces",
            "escapes": 0.05,
        },
        "extractor": _convert_extractor(extractor),
        "classes": contents["classes"],
        "good": contents["good"],
        "classifier": _convert_classifier(contents),
        "inverse_temperature": contents["calibration"]["sharpness"],
        "stages": stages,
        "report": _convert_report(contents),
    }


def _convert_method(component: Json | None) -> Json:
    if component is None:
        return {"type": "features_method"}
    recipe = component["recipe"]
    options = {
        "detector": {
            "size": None,
            "ensemble": recipe["sizes"],
            "freeze": "all" if recipe["freeze"] is None else recipe["freeze"],
            **_select_keys(recipe, "backbone", "scratch", "tta"),
        },
        "dn4": {"source": None, **_select_keys(recipe, "backbone", "adapt", "expand")},
        "transfer": _select_keys(recipe, "backbone", "mixup"),
        "tile-cnn": _select_keys(recipe, "ending"),
    }[recipe["method"]]
    type_name = recipe["method"].replace("-", "_") + "_method"
    return {"type": type_name, **options, **_select_keys(recipe, "epochs", "minutes")}


def _convert_extractor(extractor: Json) -> Json:
    matcher = extractor["matcher"]
    return {
        "type": "feature_extractor",
        "preprocessor": {
            "type": "preprocessor",
            "bit_depth": extractor["bit_depth"],
            "roi": extractor["roi"] and _wrap_array(extractor["roi"]),
            "measures_sharpness_in_roi": False,
            "brightness_range": [110, 110],
            "max_highlight": 250,
            "max_gain": 4,
        },
        "tiling": extractor["tiling"] and _convert_tiling(extractor["tiling"]),
        "local_extractor": matcher
        and {
            "type": "local_descriptor_extractor",
            "expands_support": matcher["recipe"]["expand"],
            "network": matcher["graph"] and _convert_network(matcher["graph"]),
        },
    }


def _convert_tiling(tiling: Json) -> Json:
    return {
        "type": "tiling",
        "tile_shape": tiling["tile"],
        "max_single_tile_shape": tiling["whole"],
        "overlap_cells": 4,
        "overview_shape": None,
        **_select_keys(tiling, "scale", "stride"),
    }


def _convert_network(graph: Json) -> Json:
    arrays = _rename_arrays(
        graph, xml="graph", weights="weights", reference_input="probe_input", reference_output="probe_output"
    )
    return {"type": "exported_model", "output_name": graph["output"], **arrays}


def _convert_ridge(ridge: Json) -> Json:
    arrays = _rename_arrays(
        ridge, mean="centre", scale="scale", landmarks="landmarks", coefficients="coefficients"
    )
    return {"type": "kernel_ridge_classifier", "gamma": 0.7, **arrays}


def _convert_classifier(contents: Json) -> Json:
    if contents["namer"]:
        return {"type": "descriptor_classifier", "estimator": _convert_ridge(contents["namer"])}
    if contents["supports"]:
        descriptors = _wrap_array(contents["supports"]["descriptors"])
        bank = {"type": "support_bank", "descriptors": descriptors, "neighbor_count": 3, "logit_scale": 2.5}
        return {"type": "local_descriptor_classifier", "support_bank": bank}
    return {
        "type": "network_classifier",
        "network": _convert_network(contents["optics"]["classifier"]["graph"]),
    }


def _convert_quality_gate(contents: Json) -> Json:
    records = [record for record in contents["examples"] if record["digest"] not in contents["set_aside"]]
    good_records = [record for record in records if contents["good"] in (record["label"], None)]
    statistics = {
        "width": ("width", 1.5),
        "height": ("height", 1.5),
        "brightness": ("brightness", 1.6),
        "red_ratio": ("red", 1.12),
        "blue_ratio": ("blue", 1.12),
        "sharpness_x": ("focus_across", 1.25),
        "sharpness_y": ("focus_down", 1.25),
    }
    values = {
        name: [record[key] for record in good_records if record[key] is not None]
        for name, (key, _) in statistics.items()
    }
    detector = contents["familiarity"]
    return {
        "type": "quality_gate",
        "min_brightness": min(record["brightness"] for record in records) / 3,
        "min_contrast": min(record["contrast"] for record in records) / 3,
        "ranges": _wrap_mapping({name: [min(row), max(row)] for name, row in values.items() if row}),
        "has_good_class": contents["search"] is not None,
        "tolerances": _wrap_mapping({name: tolerance for name, (_, tolerance) in statistics.items()}),
        "out_of_distribution": {
            "type": "out_of_distribution_detector",
            "max_distance": detector["farthest"],
            "min_blank_ratio": detector["blank_margin"],
            **_rename_arrays(detector, references="references", blank_references="blanks"),
        },
    }


def _convert_anomaly_detector(search: Json, overkill: float) -> Json:
    scorer_arrays = _rename_arrays(
        search["finder"],
        mean="mean",
        components="directions",
        centroids="centres",
        coarse_centroids="zones",
        cluster_scales="leeway",
        false_positive_patches="excused",
    )
    thresholds = _rename_keys(
        search["lines"],
        anomaly="find",
        tail_scale="tail",
        accept="ok",
        reject="ng",
        classifier_weight="naming_weight",
    )
    return {
        "type": "anomaly_detector",
        "frame_scorer": {
            "type": "frame_scorer",
            "scorer": {"type": "centroid_scorer", "false_positive_scale": 1.2, **scorer_arrays},
            **dict.fromkeys(
                ("position_scales", "overview_scorer", "layout_scorer", "discriminator", "false_positives")
            ),
            "line_length": 0,
            "top_k": 6,
            "single_patch_weight": 0.87,
        },
        "fusion": {
            "type": "score_fusion",
            "scales": [1, 0, 0, 0, 0],
            "offsets": [0] * 5,
            "anomaly_floor_weight": 0,
        },
        "hard_examples": None,
        "region_classifier": search["regions"]
        and _convert_region_classifier(search["regions"], search["finder"]),
        "thresholds": {"type": "thresholds", "exceedance": overkill, "checks_class": True, **thresholds},
        "region_extractor": {
            "type": "region_extractor",
            "top_k": 6,
            "single_patch_weight": 0.87,
            "peak_window": 9,
            "peak_fraction": 0.6,
            "threshold_fraction": 0.7,
            "max_region_count": 100,
            "pooled_patch_count": 64,
            "pooling_exponent": 16,
            "secondary_fraction": 0,
        },
        "localizer": {
            "type": "box_refiner",
            "max_shrink_cells": 3,
            "low_z_score": 3.5,
            "high_z_score": 7,
            "max_crop_side": 512,
        },
    }


def _convert_region_classifier(regions: Json, scorer: Json) -> Json:
    filters = regions["cues"]
    return {
        "type": "region_classifier",
        "estimator": _convert_ridge(regions["namer"]),
        "normal_mean": _wrap_array(scorer["mean"]),
        "matched_filters": filters
        and {
            "type": "matched_filter_bank",
            "fade_below": 0.5,
            **_rename_arrays(filters, filters="filters", offsets="levels"),
        },
        **_rename_arrays(regions, reference_directions="known", reference_labels="known_labels"),
        **_rename_keys(
            regions,
            inverse_temperature="sharpness",
            region_weight="share",
            min_typical_similarities="typical_above",
            min_known_similarity="known_above",
        ),
    }


def _convert_box_detector(detector: Json) -> Json:
    decoder: Json = {"type": "tile_class_decoder", "merge_threshold": 0.5}
    if detector["recipe"]["method"] == "detector":
        decoder = {
            "type": "dense_box_decoder",
            "min_logit": -5.5,
            "max_candidates": 300,
            "nms_iou": 0.7,
            "vote_iou": 0.6,
            "vote_count": 6,
            "soft_nms_sigma": 0.2,
            "merge_iou": 0.4,
            "merge_score_ratio": 0.4,
        }
    validation = _rename_keys(
        detector["outlook"], box_count="boxes", validation_image_count="held_out", map50="map50"
    )
    return {
        "type": "box_detector",
        "network": _convert_network(detector["graph"]),
        "decoder": decoder | {"min_score": 0.001, "max_boxes": 100},
        "tiling": _convert_tiling(detector["tiling"]),
        "tta": detector["recipe"]["tta"],
        "listing_threshold": 0.35,
        "max_boxes": 1000,
        "validation": {"type": "box_validation", **validation},
        **_rename_keys(
            detector,
            classes="classes",
            platt_parameters="calibration",
            review_threshold="review_above",
            reject_threshold="reject_above",
        ),
    }


def _convert_ambiguity_classifier(classifier: Json) -> Json:
    return {
        "type": "ambiguity_classifier",
        "estimator": _convert_ridge(classifier["namer"]),
        "uncertainty_weight": 1.0,
        "min_candidate_score": 0.02,
        **_rename_keys(
            classifier,
            virtual_classes="virtual",
            real_classes="candidates",
            threshold="line",
            out_of_fold_virtual="held_out",
            out_of_fold_real="held_out_real",
        ),
    }


def _convert_report(contents: Json) -> Json:
    validation = contents["search"] and {
        "type": "validation_summary",
        "rates": None,
        "self_test": [],
        **_rename_keys(
            contents["search"]["outlook"],
            good_part_count="good_parts",
            defect_part_count="defect_parts",
            review_rate="review_share",
            escape_bound="escape_bound",
            hard_examples="forcing",
            excluded_outliers="suspects",
        ),
    }
    predictions = _rename_arrays(
        contents["held_out"], groups="parts", probabilities="chances", defect_scores="scores"
    )
    return {
        "type": "fit_report",
        "out_of_fold": {"type": "out_of_fold_predictions", **predictions},
        "validation": validation,
        "excluded_digests": contents["set_aside"],
        "curves": [{"type": "training_curve", **curve} for curve in contents["curves"]],
        **_rename_keys(
            contents["calibration"],
            part_count="parts",
            validated_count="held_out",
            correct_count="held_out_right",
        ),
    }


def _select_keys(source: Json, *keys: str) -> Json:
    return {key: source[key] for key in keys}


def _rename_keys(source: Json, **old_key_by_new_key: str) -> Json:
    return {new_key: source[old_key] for new_key, old_key in old_key_by_new_key.items()}


def _rename_arrays(source: Json, **old_key_by_new_key: str) -> Json:
    return {key: _wrap_array(member) for key, member in _rename_keys(source, **old_key_by_new_key).items()}


def _wrap_array(member: str) -> Json:
    return {"type": "array", "member": member}


def _wrap_mapping(items: Json) -> Json:
    return {"type": "mapping", "items": items}
