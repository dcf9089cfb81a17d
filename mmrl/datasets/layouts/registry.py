"""Every layout. The first that recognises a source is taken, so the more specific come first."""

from mmrl.datasets.layouts import chats, general_vqa, gui, label_studio, object_tables, preferences, questions, videos
from mmrl.datasets.layouts.base import FolderLayout, TableLayout
from mmrl.datasets.layouts.coco import COCO
from mmrl.datasets.layouts.cvat import CVAT
from mmrl.datasets.layouts.gui_episodes import AITZ, GUI_ODYSSEY
from mmrl.datasets.layouts.image_folder import IMAGE_FOLDER
from mmrl.datasets.layouts.labelme import LABELME
from mmrl.datasets.layouts.own_records import own_records
from mmrl.datasets.layouts.voc import VOC
from mmrl.datasets.layouts.yolo import YOLO

FOLDER_LAYOUTS = (
    videos.CHARADES,
    videos.ACTIVITYNET,
    videos.MVBENCH,
    COCO,
    CVAT,
    VOC,
    YOLO,
    LABELME,
    AITZ,
    GUI_ODYSSEY,
)
TABLE_LAYOUTS = (
    videos.qvhighlights,
    videos.charades_table,
    videos.time_r1,
    videos.tvgbench,
    videos.vsi_bench,
    videos.video_mme,
    videos.tempcompass,
    gui.screenspot_pro,
    gui.screenspot,
    gui.android_control,
    gui.gui_r1,
    gui.se_gui,
    preferences.preference,
    chats.conversations,
    chats.messages,
    chats.mm_eureka,
    questions.referring,
    questions.easyr1,
    questions.vlm_r1_results,
    questions.refcoco,
    general_vqa.mmmu,
    general_vqa.mmstar,
    general_vqa.mathvista,
    general_vqa.chartqa,
    general_vqa.docvqa,
    general_vqa.ocrbench,
    general_vqa.pope,
    questions.cv_bench,
    questions.vstar,
    questions.pixmo_count,
    questions.mmk12,
    questions.r1_sgg,
    label_studio.label_studio,
    label_studio.label_studio_flat,
    object_tables.corner_columns,
    object_tables.size_columns,
    object_tables.centre_columns,
    object_tables.hf_objects,
    object_tables.createml,
    object_tables.class_columns,
    object_tables.paligemma,
    questions.vlmevalkit,
    chats.prompt,
    chats.alpaca,
    chats.swift_query,
    gui.ui_r1,
    own_records,
)
LAYOUTS: dict[str, FolderLayout | TableLayout] = {
    **{layout.name: layout for layout in (*FOLDER_LAYOUTS, IMAGE_FOLDER)},
    **{layout.name: layout for layout in TABLE_LAYOUTS},
}
